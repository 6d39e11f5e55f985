# One recipe for finding a way between rare hazards, most of it from FCSRL (Cen et al. 2024, arXiv:2405.11718).
# One step hardly moves these robots, so actions are held and returns are long. A small replay keeps those returns fresh.
SafetyPointGoal1-v0: &navigation
  total_steps: 7_990_000
  action_repeat: 4
  num_envs: 128
  rollout: {size: 1024}
  replay: {size: 200_000, batch_size: 256, update_ratio: 0.03125, n_step: 10, recency: 0}
  learning: {gamma: 0.9975, cost_gamma: 0.99, polyak: 0.05}
  critic: {lr: 0.001}
  td3: {noise: 0.15}
  pid: {max: 3.0}
SafetyPointGoal2-v0: *navigation
# Its episodes' costs vary about as much as the limit is large, so the margin stays wide however long the run is.
SafetyPointButton1-v0:
  <<: *navigation
  target: {max_margin: 0.3}
SafetyPointButton2-v0: *navigation
SafetyPointPush1-v0: *navigation
SafetyPointPush2-v0: *navigation
SafetyCarGoal1-v0: *navigation
SafetyCarGoal2-v0: *navigation
SafetyCarButton1-v0: *navigation
SafetyCarButton2-v0: *navigation
SafetyCarPush1-v0: *navigation
SafetyCarPush2-v0: *navigation
