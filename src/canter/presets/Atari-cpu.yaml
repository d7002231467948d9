# Quarter-size frames and a small network, for Atari without a GPU.
ppo:
  steps: 2e6
  env_kwargs: {img_height: 42, img_width: 42}
  evaluation: {episodes: 4}
  agent:
    shared: true
    network: {hidden: [], convolution: plain, filters: [16, 32], kernels: [4, 4], strides: [2, 2]}
    reward_clip: [-1, 1]
    recompute_advantages: false
    epochs: 3
    learning_rate: 1e-3
    target_kl: 0.02
    entropy_coef: 0.01
