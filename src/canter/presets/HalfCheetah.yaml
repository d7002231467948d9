ppo:
  steps: 2e6
  agent: {target_kl: 0.04, final_target_kl: 0.02}
sac:
  steps: 3e5
  agent: {optimizer: soap, learning_rate: 2e-3, n_step: 1, pessimism: 0}
