ppo:
  steps: 2e6
  agent:
    network: {hidden: [128, 128]}
    minibatch_size: 512
    gamma: 0.98
    gae_lambda: 0.85
    target_kl: 0.06
    initial_std: 0.3
