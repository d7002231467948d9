sac:
  steps: 5e5
  agent: {optimizer: soap, learning_rate: 2e-3, pessimism: 0.5}
