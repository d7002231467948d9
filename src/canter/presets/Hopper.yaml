# With a long horizon and the whole bonus for staying up it learns to stand still, and without them it sprints and falls.
sac:
  steps: 1e6
  schedule_steps: 2e5
  agent:
    optimizer: soap
    optimizer_kwargs: {one_sided: true, refresh_every: 20}
    learning_rate: 3e-3
    final_learning_rate: 8e-4
    updates_per_step: 0.0625
    target_rate: 0.05
    acting_rate: 0.03
    recency: 2
    n_step: 6
    final_gamma: 0.997
    temperature_learning_rate: 5e-3
    target_entropy: 0
    final_target_entropy: -1
    reward_shift: -0.6
    final_step_cost: 1
ppo:
  steps: 1e6
efficientzero:
  steps: 5e5
  agent: {entropy_coef: 0.05, std_limits: [0.2, 1.5], gamma: 0.992, final_gamma: 0.996, final_learning_rate: 3e-4}
