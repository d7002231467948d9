ppo:
  steps: 4e5
  agent: {schedule: linear}
