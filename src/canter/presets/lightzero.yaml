# LightZero's settings for Sampled EfficientZero on MuJoCo.
efficientzero:
  steps: 1e6
  num_envs: 8
  agent:
    search: puct
    simulations: 50
    candidates: 20
    least_value_span: 0.01
    reanalyze_ratio: 0
    stale_plan_weight: 1
    search_value_share: 0
    gamma: 0.997
    n_step: 5
    unroll: 5
    prefix_steps: 5
    capacity: 1e6
    recency: 0
    prioritized: true
    batch_size: 256
    updates_per_step: 0.025 # its 200 updates for 8 episodes, at their full length
    target_rate: 1
    target_every: 100
    optimizer: adamw
    optimizer_kwargs: {b1: 0.9, b2: 0.95, weight_decay: 1e-4}
    learning_rate: 3e-3
    max_grad_norm: 0.5
    policy_coef: 1
    value_coef: 0.25
    prefix_coef: 1
    consistency_coef: 2
    entropy_coef: 0.005
    std_limits: [0.001, 1.5]
    normalize_observations: false
    normalize_rewards: false
    network: {hidden: [256], activation: gelu, norm: layer}
    latent_size: 256
    dynamics_hidden: [256, 256, 256]
    head_hidden: [256]
    prefix_memory_size: 512
    projector: [1024, 1024, 1024]
    value_bins: 601
