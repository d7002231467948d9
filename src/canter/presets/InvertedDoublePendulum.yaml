# Once falls are rare, standardised advantages would blow the small differences in reward up and drown them out.
ppo:
  steps: 2e6
  agent: {rollout: 256, gamma: 0.98, normalize_advantages: false, initial_std: 0.3, schedule: linear, max_grad_norm: 1}
