seed_everything: 0
checkpoint_every: 1000
model:
  class_path: lit_ope.RewardDDPM
  init_args:
    preset: small
    gamma: 1.0
    horizon: null
    samples: 10
    channels: rewards
    schedule: cosine
    diffusion_steps: 1000
    sampling: null
    ddim_steps: 100
    ema_decay: 0.995
    width: 8
    batch_size: null
    learning_rate: null
    warmup_steps: null
    cosine_decay: null
data:
  source: pendulum-v0
  columns: null
  env_id: auto
  batch_size: 64
  held_out: 0.1
  seed: 0
trainer:
  max_steps: 20
  enable_progress_bar: false
rollouts:
  episodes: 100
  validation_episodes: 10
  seed: 0
wandb:
  project: lit_ope
  entity: null
  mode: disabled
