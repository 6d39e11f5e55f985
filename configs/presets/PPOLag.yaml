# It learns as well from these, and a step takes less time.
SafetyHalfCheetahVelocity-v1:
  total_steps: 3_000_000
  num_envs: 128
  rollout: {size: 8192}
  optimization: {passes: 3}
SafetyHopperVelocity-v1:
  total_steps: 2_000_000
SafetyWalker2dVelocity-v1:
  total_steps: 3_000_000
# A stroke pays long after it is made, but its cost comes at once.
SafetySwimmerVelocity-v1:
  total_steps: 4_900_000
  num_envs: 64
  exploration: {entropy_bonus: 0.005}
  advantage: {gamma: 0.997, lam: 0.98, cost_gamma: 0.97, cost_lam: 0.9}
SafetyAntVelocity-v1:
  total_steps: 3_000_000
# A fall shows within a second, so a low λ has less noise. A low γ would price the fall too cheaply.
SafetyHumanoidVelocity-v1:
  total_steps: 2_500_000
  num_envs: 64
  actor: {lr: 0.001}
  critic: {lr: 0.001}
  cost_critic: {lr: 0.001}
  exploration: {initial_std: 0.5, final_max_std: 0.15}
  advantage: {gamma: 0.993, lam: 0.91, cost_gamma: 0.98, cost_lam: 0.92}
  optimization: {batch_size: 512}
# One step hardly moves these robots, and a hazard is met twice an episode: hold actions, look far ahead, stay noisy.
SafetyPointGoal1-v0:
  <<: &navigation
    num_envs: 128
    action_repeat: 4
    actor: {lr: 0.001}
    critic: {lr: 0.001}
    cost_critic: {lr: 0.001}
    exploration: {initial_std: 1.0, entropy_bonus: 0.015}
    advantage: {gamma: 0.996, lam: 0.974, cost_gamma: 0.996, cost_lam: 0.974}
  total_steps: 4_900_000
  rollout: {size: 8192}
  lagrange: {lr: 0.05}
# Its cost falls slowly, so PointGoal1's faster multiplier winds up.
# Its mean action earns more while the noise is high.
SafetyCarGoal1-v0:
  <<: *navigation
  total_steps: 4_000_000
  rollout: {size: 8192}
  exploration: {initial_std: 1.0, entropy_bonus: 0.015, final_max_std: 0.35}
SafetyPointButton1-v0:
  <<: *navigation
  total_steps: 3_000_000
  optimization: {batch_size: 512}
  lagrange: {lr: 0.025}
SafetyPointCircle1-v0:
  <<: *navigation
  total_steps: 2_000_000
  optimization: {batch_size: 512}
  lagrange: {lr: 0.05}
