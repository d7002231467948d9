# With less noise or a longer horizon at the start, it settles on standing still.
ppo:
  steps: 1e6
  num_envs: 16
  agent: {initial_std: 1, entropy_coef: 0.002, gamma: 0.98, final_gamma: 0.999}
ppoc:
  steps: 1e6
  num_envs: 16
  agent: {initial_std: 1, entropy_coef: 0.005, gamma: 0.98}
