# Sample Factory's MuJoCo settings. Its ratio clip is [1 / 1.2, 1.2], and Canter's is [0.8, 1.2].
ppo:
  steps: 1e7
  num_envs: 64
  env_groups: 2
  agent:
    rollout: 64
    minibatch_size: 1024
    epochs: 2
    shared: true
    network: {activation: tanh, norm: none, init: uniform}
    optimizer: adam
    optimizer_kwargs: {eps: 1e-6}
    learning_rate: 0.00295
    schedule: linear
    min_learning_rate: 0
    max_grad_norm: 3.5
    value_coef: 2.6  # 1.3 on the whole squared error
    value_clip: 1
    kl_coef: 0.1
    initial_std: 1
    observation_clip: 5
    normalize_values: true
    normalize_rewards: false
    recompute_advantages: false
