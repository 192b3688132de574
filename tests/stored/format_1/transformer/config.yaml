seed_everything: 0
checkpoint_every: 1000
model:
  class_path: lit_ope.DPEDecisionTransformer
  init_args:
    target_return: -120.0
    return_scale: null
    gamma: 1.0
    context: 3
    layers: 2
    heads: 1
    width: 8
    dropout: 0.1
    learning_rate: 0.003
    weight_decay: 0.0001
    warmup_steps: 5
    cosine_decay: true
    max_grad_norm: 0.25
    weights: true
    weighted: advantage
    density: clipped_pdf
    cdf_offset: 0.1
    dimensions: mean
    cumulative: false
    advantage: exp
    lookahead: step
    beta: 0.4
    behavior: likelihood
    behavior_steps: 20
    behavior_width: 16
    compiled: false
data:
  source: pendulum-v0
  columns: null
  env_id: Pendulum-v1
  batch_size: 8
  held_out: 0.1
  seed: 0
trainer:
  max_steps: 20
  limit_val_batches: 0
  enable_progress_bar: false
rollouts:
  episodes: 3
  validation_episodes: 10
  seed: 0
wandb:
  project: lit_ope
  entity: null
  mode: disabled
