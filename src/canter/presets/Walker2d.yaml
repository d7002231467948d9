# SAC reaches 4,000 sooner, but keeps to a gait that earns less than 5,000. PPO goes on speeding up.
ppo:
  steps: 2e6
  schedule_steps: 6e5
  num_envs: 16
  agent:
    network: {hidden: [128, 128]}
    optimizer: soap
    optimizer_kwargs: {one_sided: true, refresh_every: 20}
    gamma: 0.985
    final_gamma: 0.995
    gae_lambda: 0.9
    target_kl: 0.06
    final_target_kl: 0.03
    entropy_coef: 0.002
    bounds_coef: 0.01
    initial_std: 0.6
    reward_shift: -0.7
sac:
  steps: 1e6
  schedule_steps: 2.5e5
  agent:
    optimizer: soap
    optimizer_kwargs: {one_sided: true, refresh_every: 20}
    learning_rate: 3e-3
    final_learning_rate: 1e-3
    updates_per_step: 0.0625
    target_rate: 0.05
    acting_rate: 0.02
    recency: 2
    n_step: 4
    quantiles: 8
    final_gamma: 0.995
    temperature_learning_rate: 5e-3
    target_entropy: -0.6
    final_target_entropy: -0.8
    final_exploration: 0.5
    reward_shift: -0.7
    final_step_cost: 1.5
    pessimism: 0.8
    network: {hidden: [128, 128]}
