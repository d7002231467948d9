sac:
  steps: 5e5
  agent: {acting_rate: 0.02}
ppo:
  steps: 1.5e6
  agent: {target_kl: 0.04, final_target_kl: 0.01}
