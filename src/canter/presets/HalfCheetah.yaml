ppo:
  steps: 2e6
  agent: {target_kl: 0.04, critic_learning_rate: 2e-3}
