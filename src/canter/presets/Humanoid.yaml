# Paid mostly for speed at first, it learns to walk rather than stand. Part of the bonus for staying up then comes back.
sac:
  steps: 1.5e6
  schedule_steps: 3e5
  agent:
    network: {hidden: [128, 128]}
    capacity: 5e5
    final_learning_rate: 4e-4
    final_updates_per_step: 0.08
    acting_rate: 0.02
    recency: 0.5
    n_step: 5
    quantiles: 16
    final_gamma: 0.995
    temperature_learning_rate: 3e-3
    target_entropy: -0.3
    final_target_entropy: -0.9
    final_exploration: 0.7
    reward_shift: -4.3
    final_step_cost: -1.5
  as_registered: # up to the bodies' velocities; the forces that follow are mostly noise
    agent: {network: {first_inputs: 269}, critic_network: {first_inputs: 269}}
