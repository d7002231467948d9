# Simulating costs far more than learning here, so acting waits for each update. Smaller minibatches without an entropy
# bonus are as quick on some seeds, and level off near 3,000 on others.
ppo:
  steps: 3e6
  schedule_steps: 5e5
  overlap: false
  agent:
    network: {hidden: [128, 128]}
    optimizer: soap
    optimizer_kwargs: {refresh_every: 20}
    minibatch_size: 512
    epochs: 5
    gamma: 0.975
    final_gamma: 0.99
    gae_lambda: 0.8
    target_kl: 0.06
    final_target_kl: 0.04
    entropy_coef: 0.002
    initial_std: 0.3
  as_registered: # positions and velocities, without version 5's contact forces
    agent: {network: {first_inputs: 27}}
