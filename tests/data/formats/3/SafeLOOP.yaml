seed_everything: 0
model:
  class_path: SafeLOOP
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
    action_repeat: null
    reward_weights: null
    episode_window: 20
    seed: null
    observation_kinds: null
    risk: null
    limit_range: null
    team: null
    scenarios: null
    arc:
      actor_share: 0.1
      temperature: 12.0
      relative: true
      fewest_feasible: 4
      cost_temperature: 12.0
    budgeting:
      lr: 0.4
      most: 10.0
      caution: 1.0
    actor:
      hidden: [4]
      activation: relu
      init: orthogonal
      lr: 0.001
      weight_decay: 0.0
    critic:
      hidden: [4]
      activation: silu
      init: orthogonal
      lr: 0.001
      weight_decay: 0.0
    learning:
      gamma: 0.99
      cost_gamma: 0.99
      polyak: 0.005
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
    sac:
      temperature: null
      target_entropy: -1.0
      initial_temperature: 0.1
      temperature_lr: 0.01
      policy_delay: 2
      choice_temperature: 0.5
    search:
      horizon: 2
      samples: 16
      particles: 4
      iterations: 3
      initial_std: 0.6
      correlation: 0.6
      momentum: 0.1
      epsilon: 0.001
      follow: best
      gamma: null
    ensemble:
      hidden: [4]
      activation: silu
      init: orthogonal
      lr: 0.003
      weight_decay: 0.0
      members: 5
      elites: 4
      batch_size: 128
      update_ratio: 0.5
      holdout: 0.1
      patience: 4
      beta: 0.5
      bfloat16: false
    rollout:
      size: 32
      stagger: true
    replay:
      size: 100000
      batch_size: 8
      update_ratio: 0.25
      n_step: 1
      warmup_steps: 16
      constraint_every: null
      estimate_steps: 0
      recency: null
    target:
      margin: 0.25
      min_margin: 0.02
      max_margin: 0.4
      estimate: rollout
      grace: 0.0
      remember_spread: false
    dynamics: null
    dynamics_kwargs: null
    model_reward: null
    model_cost: null
    model_termination: null
    encoder: null
    encoder_kwargs: null
    normalize_observations: true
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
