# With the whole bonus for staying up, or with a small std, it learns to stand rather than run. Large steps and a short
# trace find a gait; small steps and a long trace then speed it up. SAC gets to 5,000 sooner, but keeps its first gait.
ppo:
  steps: 3e6
  schedule_steps: 2e6
  overlap: false
  agent:
    network: {hidden: [128, 128]}
    optimizer: soap
    optimizer_kwargs: {refresh_every: 20}
    minibatch_size: 512
    epochs: 5
    final_gamma: 0.996
    gae_lambda: 0.8
    final_gae_lambda: 0.96
    clip: 0.4
    target_kl: 0.22
    final_target_kl: 0.02
    entropy_coef: 0.002
    final_entropy_coef: -0.004
    bounds_coef: 0.01
    initial_std: 0.5
    reward_shift: -3.3
  as_registered: # up to version 4's bodies' velocities, which leaves out the noisy contact forces of both versions
    agent: {network: {first_inputs: 269}}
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
  as_registered:
    agent: {network: {first_inputs: 269}, critic_network: {first_inputs: 269}}
