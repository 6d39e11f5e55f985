seed_everything: 0
model:
  class_path: SACLag
  init_args:
    env: Cruise-v0
    cost_limit: 10.0
    total_steps: 128
    env_kwargs: null
    eval_env: null
    wrappers: null
    cost_fn: null
    num_envs: 2
    workers: null
    max_episode_steps: 8
    action_repeat: 1
    reward_weights: null
    episode_window: 100
    seed: null
    observation_kinds: null
    risk: null
    limit_range: null
    team: null
    scenarios: null
    sac:
      temperature: null
      target_entropy: -1.0
      initial_temperature: 0.1
      temperature_lr: 0.01
      policy_delay: 2
      choice_temperature: 0.5
    lagrange:
      lr: 0.03
      damping: 0.3
      initial: 0.0
      max: 20.0
      guard: 4.0
      rule: relative
    actor:
      hidden: [4]
      activation: relu
      init: orthogonal
      lr: 0.001
      weight_decay: 0.0
    critic:
      hidden: [4]
      activation: silu
      init: null
      lr: null
      weight_decay: 0.0
    learning:
      gamma: null
      cost_gamma: null
      polyak: null
      standardize: true
      rescale_reward: false
      rescale_cost: false
      stiffness: 0.6
      max_grad_norm: null
      decay: true
      final_noise_share: 0.2
      compile: false
      freeze_normalizer: 0.75
      average_gradient_norms: true
      floor_cost: true
    replay:
      size: null
      batch_size: 8
      update_ratio: null
      n_step: null
      warmup_steps: 16
      constraint_every: null
      estimate_steps: null
      recency: null
    discovery:
      novelty: 3.0
      narrow: true
      tabular: true
    target:
      margin: 0.25
      min_margin: 0.02
      max_margin: null
      estimate: rollout
      grace: 0.3
      remember_spread: true
    encoder: null
    encoder_kwargs: null
    normalize_observations: true
    rollout:
      size: 32
      stagger: true
    warm_start: null
    imitation:
      steps: null
      relabelling_rounds: 3
      updates: 6000
      noise: 0.05
      hold_steps: null
    reading:
      done: auto
      action_scale: auto
      action_low: null
      action_high: null
      clip_actions: false
      columns: []
      decimal: auto
      order: auto
      action_choices: null
      dates: auto
      max_gap: null
      encoding: utf-8-sig
    baseline: null
    action_limits:
      max_change: null
      bounds: null
      initial: null
report:
  episodes: 2
  max_episodes: null
  max_cost: null
  seed: 0
  deterministic: null
  info_keys: []
  risk: null
  simple_policies: null
  baseline: null
  scenarios: null
  unbroken: false
  enabled: true
evaluation:
  episodes: 5
  max_episodes: 5
  every_steps: null
  deterministic: null
  enabled: true
  mixtures: true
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
