# Simulating costs far more than learning here, so acting waits for each update, and each update takes more steps.
ppo:
  steps: 3e6
  schedule_steps: 4e5
  overlap: false
  agent:
    network: {hidden: [128, 128]}
    optimizer: soap
    optimizer_kwargs: {refresh_every: 20}
    epochs: 6
    gamma: 0.975
    final_gamma: 0.99
    gae_lambda: 0.7
    target_kl: 0.06
    final_target_kl: 0.035
    entropy_coef: -0.003
    final_entropy_coef: 0
    initial_std: 0.3
  as_registered: # positions and velocities, without version 5's contact forces
    agent: {network: {first_inputs: 27}}
