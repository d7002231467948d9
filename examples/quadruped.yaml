env: quadruped.py:Quadruped
steps: 3e6
num_envs: 128
agent:
  rollout: 32
  gamma: 0.98
  initial_std: 0.4
  entropy_coef: 0.002
  bounds_coef: 0
  final_target_kl: 0.005
  network:
    hidden: [128, 64]
