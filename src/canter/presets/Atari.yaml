# The usual settings for PPO on Atari, meant for a GPU.
ppo:
  steps: 1e7
  num_envs: 32
  evaluation: {episodes: 4}
  agent:
    rollout: 64
    shared: true
    network: {hidden: []}
    reward_clip: [-1, 1]
    normalize_rewards: false
    recompute_advantages: false
    optimizer: adam
    optimizer_kwargs: {eps: 1e-5}
    learning_rate: 5e-4
    schedule: linear
    clip: 0.1
    entropy_coef: 0.01
    max_grad_norm: 0.5
