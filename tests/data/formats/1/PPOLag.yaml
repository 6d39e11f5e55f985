seed_everything: 0
model:
  class_path: PPOLag
  init_args:
    env: Cruise-v0
    cost_limit: 10.0
    total_steps: 128
    env_kwargs: null
    eval_env: null
    wrappers: null
    cost_fn: null
    num_envs: 2
    workers: 0
    max_episode_steps: 8
    action_repeat: 1
    reward_weights: null
    episode_window: 100
    seed: null
    ppo:
      clip: 0.2
    lagrange:
      lr: 0.03
      damping: 0.3
      initial: 0.0
      max: 20.0
      guard: null
      rule: relative
    actor:
      hidden: [4]
      activation: relu
      init: orthogonal
      lr: 0.002
      weight_decay: 0.0
    critic:
      hidden: [4]
      activation: relu
      init: orthogonal
      lr: 0.002
      weight_decay: 0.0
    cost_critic:
      hidden: [4]
      activation: relu
      init: orthogonal
      lr: 0.002
      weight_decay: 0.0
    memory:
      cell: null
      size: 64
      sequence_length: 16
    exploration:
      initial_std: 0.6
      final_max_std: 0.1
      final_std: null
      entropy_bonus: null
    advantage:
      estimator: gae
      gamma: 0.99
      lam: 0.95
      cost_gamma: 0.99
      cost_lam: 0.95
      bound_bootstrap: true
      standardize_reward: true
      standardize_cost: true
      rescale_reward: false
      rescale_cost: false
      penalty: 0.0
    optimization:
      passes: 5
      batch_size: 16
      target_kl: 0.05
      brake: true
      max_grad_norm: 1.0
      decay: true
    encoder: null
    encoder_kwargs: null
    normalize_observations: true
    rollout:
      size: 32
      stagger: true
    target:
      margin: 0.25
      min_margin: 0.02
      max_margin: 0.4
      estimate: rollout
    warm_start: null
report:
  episodes: 2
  seed: 0
  deterministic: null
  info_keys: []
evaluation:
  episodes: 5
  max_episodes: 5
  every_steps: null
  deterministic: null
checkpoints:
  every_steps: null
  every_seconds: 300.0
  keep_every_steps: null
placement:
  torch_threads: null
  simulator_threads: null
  acting_device: null
  replay_device: null
trainer:
  accelerator: cpu
  max_epochs: 2
