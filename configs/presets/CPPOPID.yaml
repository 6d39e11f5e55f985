SafetyHalfCheetahVelocity-v1:
  total_steps: 1_500_000
SafetyHopperVelocity-v1:
  total_steps: 2_000_000
# The repeat, horizon and noise are PPOLag's.
SafetyPointGoal1-v0:
  total_steps: 3_000_000
  num_envs: 128
  action_repeat: 4
  exploration: {initial_std: 1.0, entropy_bonus: 0.015}
  advantage: {gamma: 0.996, lam: 0.974, cost_gamma: 0.996, cost_lam: 0.974}
  optimization: {batch_size: 512}
  pid: {ki: 0.05}
