SafetyHalfCheetahVelocity-v1:
  total_steps: 1_500_000
