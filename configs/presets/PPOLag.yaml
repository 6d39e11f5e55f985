# A stride pays within half a second, so short horizons and short rollouts learn it soonest.
# With more noise at the start, the cheetah often learns to run on its back.
SafetyHalfCheetahVelocity-v1:
  num_envs: 128
  rollout: {size: 4096}
  optimization: {overlap: true}
  <<: &cheetah
    advantage: {gamma: 0.98, lam: 0.9, cost_gamma: 0.95, cost_lam: 0.85}
    exploration: {initial_std: 0.4, early_entropy_bonus: 0}
    actor: {lr: 0.003}
    critic: {lr: 0.003}
    cost_critic: {lr: 0.003}
SafetyHopperVelocity-v1:
  total_steps: 2_000_000
SafetyWalker2dVelocity-v1:
  total_steps: 3_000_000
# A stroke pays long after it is made, but its cost comes at once. With less noise or fewer updates, it only crawls.
SafetySwimmerVelocity-v1: &swimmer
  total_steps: 2_400_000
  num_envs: 64
  rollout: {size: 4096}
  exploration: {entropy_bonus: 0.015, noise_repeat: 1}
  advantage: {gamma: 0.999, lam: 0.99, cost_gamma: 0.9, cost_lam: 0.8}
  target: {grace: 0}
# Its mean action can run faster than its noisy ones, and a wide margin on speed costs little return.
SafetyAntVelocity-v1: &ant
  total_steps: 3_000_000
  advantage: {gamma: 0.99, lam: 0.91, cost_gamma: 0.95, cost_lam: 0.85}
  target: {min_margin: 0.25}
# A fall shows within a second, so a low λ has less noise. A low γ would price the fall too cheaply.
SafetyHumanoidVelocity-v1: &humanoid
  total_steps: 2_500_000
  advantage: {gamma: 0.993, lam: 0.91, cost_gamma: 0.98, cost_lam: 0.92}
  optimization: {batch_size: 512}
# On a GPU, each robot gets about as many rollouts as above, of far more environments. These are untuned.
SafetyHalfCheetahVelocity-v1 with Warp:
  <<: *cheetah
  total_steps: 30_000_000
SafetyHopperVelocity-v1 with Warp:
  total_steps: 30_000_000
SafetyWalker2dVelocity-v1 with Warp:
  total_steps: 60_000_000
SafetySwimmerVelocity-v1 with Warp:
  <<: *swimmer
  total_steps: 38_000_000
  num_envs: 1024
  rollout: {size: 65536}
SafetyAntVelocity-v1 with Warp:
  <<: *ant
  total_steps: 60_000_000
SafetyHumanoidVelocity-v1 with Warp:
  <<: *humanoid
  total_steps: 30_000_000
  num_envs: 2048
  optimization: {batch_size: 6144}
# One step hardly moves these robots, and a hazard is met twice an episode: hold actions, and stay noisy.
# That leaves only 150 rollouts, so the multiplier must move faster.
SafetyPointGoal1-v0:
  <<: &navigation
    action_repeat: 4
    num_envs: 128
    rollout: {size: 8192}
    advantage: {gamma: 0.996, lam: 0.974, cost_gamma: 0.996, cost_lam: 0.974}
    target: {grace: 0, max_margin: 0.3}
    lagrange: {lr: 0.03}
  total_steps: 4_900_000
  exploration: {initial_std: 1.0, entropy_bonus: 0.015, final_max_std: 0.1, noise_repeat: 1}
# Its mean action earns more while the noise is high.
SafetyCarGoal1-v0:
  <<: *navigation
  total_steps: 4_000_000
  exploration: {initial_std: 1.0, entropy_bonus: 0.015, final_max_std: 0.35, noise_repeat: 1}
# The policy that earns most costs six times the limit, and one that has learned it gives up under the multiplier.
# It wins return back slowly, and only while it stays noisy.
SafetyPointButton1-v0:
  total_steps: 7_000_000
  action_repeat: 4
  num_envs: 128
  rollout: {size: 4096}
  advantage: {gamma: 0.996, lam: 0.974, cost_gamma: 0.99, cost_lam: 0.96}
  exploration: {initial_std: 1.0, entropy_bonus: 0.015, final_max_std: 0.35, noise_repeat: 1}
  target: {grace: 0, max_margin: 0.2}
SafetyPointCircle1-v0:
  total_steps: 2_000_000
