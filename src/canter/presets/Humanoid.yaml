sac:
  steps: 6e5
  agent:
    capacity: 3e5
    network: {hidden: [128, 128]}
    final_target_entropy: -1.5
