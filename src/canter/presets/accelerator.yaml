# A starting point for thousands of JAX envs on a GPU. It has not been tuned on one.
ppo:
  steps: 1e8
  num_envs: 4096
  agent:
    rollout: 16
    minibatch_size: 8192
    epochs: 2
    recompute_advantages: false
    network: {hidden: [256, 128, 64]}
