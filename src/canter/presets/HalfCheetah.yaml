ppo:
  steps: 2e6
  schedule_steps: 5e5
  num_envs: 16
  agent:
    network: {hidden: [128, 128]}
    optimizer: soap
    optimizer_kwargs: {one_sided: true, refresh_every: 20}
    gamma: 0.97
    final_gamma: 0.985
    gae_lambda: 0.85
    target_kl: 0.05
    final_target_kl: 0.03
    entropy_coef: 0.0035
    bounds_coef: 0.01
    initial_std: 0.5
sac:
  steps: 3e5
  agent: {optimizer: soap, learning_rate: 2e-3, n_step: 1, pessimism: 0}
