SafetyPointGoal1-v0-modelbased:
  total_steps: 250_000
