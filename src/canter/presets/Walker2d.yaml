sac:
  steps: 5e5
ppo:
  steps: 1.5e6
  agent: {target_kl: 0.04, final_target_kl: 0.01}
