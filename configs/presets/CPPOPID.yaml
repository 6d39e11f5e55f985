SafetyHalfCheetahVelocity-v1:
  total_steps: 1_500_000
SafetyHopperVelocity-v1:
  total_steps: 2_000_000
# PPOLag's recipe for it.
SafetyPointGoal1-v0:
  total_steps: 4_900_000
  action_repeat: 4
  num_envs: 128
  rollout: {size: 8192}
  advantage: {gamma: 0.996, lam: 0.974, cost_gamma: 0.996, cost_lam: 0.974}
  exploration: {initial_std: 1.0, entropy_bonus: 0.015, final_max_std: 0.1, noise_repeat: 1}
  target: {grace: 0, max_margin: 0.3}
  pid: {ki: 0.04}
