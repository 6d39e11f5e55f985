# `make demo`: a HalfCheetah that runs as fast as its speed limit allows.
seed_everything: 0
model:
  class_path: PPOLag
  init_args:
    env: SafetyHalfCheetahVelocity-v1
    cost_limit: 25
    total_steps: 1e6
