ppo:
  steps: 5e5
  agent: {gamma: 0.95, rollout: 52, entropy_coef: 0.01, final_target_kl: 0.01}
  evaluation: {episodes: 64}
