ppo:
  steps: 2e6
  agent:
    rollout: 128
    network: {hidden: [128, 128]}
    gae_lambda: 0.9
    target_kl: 0.04
    initial_std: 0.4
    entropy_coef: 0.002
