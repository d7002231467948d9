ppo:
  steps: 5e5
  agent: {schedule: linear}
