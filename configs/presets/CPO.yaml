SafetyHalfCheetahVelocity-v1:
  total_steps: 1_500_000
SafetyHopperVelocity-v1:
  total_steps: 2_000_000
