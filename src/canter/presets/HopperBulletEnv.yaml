# With less noise or a longer horizon, it settles on standing still.
ppo: &settings
  steps: 1e6
  num_envs: 16
  agent: {initial_std: 1, entropy_coef: 0.005, gamma: 0.98}
ppoc: *settings
