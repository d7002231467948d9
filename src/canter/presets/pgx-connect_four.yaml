ppo:
  steps: 1e7
  num_envs: 256
  agent:
    rollout: 16
    minibatch_size: 1024
    epochs: 1
    network: {hidden: [256, 128], activation: relu}
    entropy_coef: 0.3
    final_entropy_coef: 0.2
    gae_lambda: 0.7
    schedule: linear
    normalize_observations: false
  self_play: {pool_size: 16, games: 2000, promote_score: 0.1}
  evaluation: {episodes: 128}
