# With a long horizon from the start it learns to stand still, and with a short one to the end it sprints and falls.
sac:
  steps: 4e5
  agent: {quantiles: 16, target_entropy: -0.3, final_gamma: 0.999, final_learning_rate: 2e-4}
ppo:
  steps: 1e6
efficientzero:
  steps: 5e5
  agent: {entropy_coef: 0.05, std_limits: [0.2, 1.5], gamma: 0.992, final_gamma: 0.996, final_learning_rate: 3e-4}
