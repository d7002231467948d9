# For when env steps cost more than updates.
sac:
  steps: 1e6
  agent:
    network: {hidden: [128, 128]}
    optimizer: soap
    learning_rate: 2e-3
    final_learning_rate: 2e-4
    batch_size: 256
    n_step: 1
    pessimism: 0
    target_entropy: -0.7
