# Rainy's settings for PyBullet's Hopper and HalfCheetah.
ppo:
  steps: 2e6
  num_envs: 16
  overlap: false
  agent: &ppo
    <<: &common
      shared: true
      network: {activation: relu, norm: none}
      std_kind: softplus
      initial_std: 0.693
      schedule: constant
      value_coef: 0.5
      max_grad_norm: 0.5
    rollout: 128
    minibatch_size: 128
    epochs: 10
    optimizer: adam
    optimizer_kwargs: {eps: 1e-4}
    learning_rate: 3e-4
    value_clip: 0.2
    recompute_advantages: false
a2c:
  steps: 1e6
  num_envs: 12
  overlap: false
  agent: {<<: *common, rollout: 5, gae_lambda: 1, normalize_advantages: false, optimizer: adam, learning_rate: 1e-3}
acktr:
  steps: 4e5
  num_envs: 12
  overlap: false
  agent:
    <<: *common
    rollout: 20
    normalize_advantages: false
    max_grad_norm: null
    learning_rate: 0.1
    optimizer_kwargs: {trust_region: 1e-3, factor_decay: 0.9958, invert_every: 10}
ppoc:
  steps: 1e6
  num_envs: 4
  overlap: false
  agent:
    <<: *ppo
    rollout: 512
    minibatch_size: 256
    entropy_coef: 0.01
    option_entropy_coef: 0.01
    value_coef: 1
    value_clip: null
