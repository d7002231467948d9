# A stroke pays off hundreds of steps later. With the usual discount, the return stalls near 40.
ppo:
  steps: 6e5
  num_envs: 16
  agent: {rollout: 256, gamma: 0.9999, gae_lambda: 0.99}
