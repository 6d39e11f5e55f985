SafetyHalfCheetahVelocity-v1:
  total_steps: 1_500_000
SafetyHopperVelocity-v1:
  total_steps: 2_000_000
SafetyPointGoal1-v0:
  total_steps: 4_900_000
