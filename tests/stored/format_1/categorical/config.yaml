seed_everything: 0
checkpoint_every: 1000
model:
  class_path: lit_ope.CategoricalBehaviorPolicy
  init_args:
    width: 8
    depth: 2
    learning_rate: 0.003
    batch_size: 256
data:
  source: cartpole-v0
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
