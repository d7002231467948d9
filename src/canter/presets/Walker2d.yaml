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
ppo:
  steps: 1.5e6
  agent: {target_kl: 0.04, final_target_kl: 0.01}
