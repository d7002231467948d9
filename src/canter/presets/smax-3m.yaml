ppo:
  steps: 2e6
  num_envs: 128
  agent:
    rollout: 32
    network: {hidden: [128, 128]}
    entropy_coef: 0.01
    recompute_advantages: false
    final_target_kl: 0.005
  evaluation: {episodes: 64}
