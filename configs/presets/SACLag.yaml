SafetyHalfCheetahVelocity-v1:
  total_steps: 300_000
