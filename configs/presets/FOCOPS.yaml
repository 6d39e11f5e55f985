SafetyHalfCheetahVelocity-v1:
  total_steps: 3_000_000
SafetyHopperVelocity-v1:
  total_steps: 2_000_000
