SafetyHalfCheetahVelocity-v1:
  total_steps: 3_000_000
