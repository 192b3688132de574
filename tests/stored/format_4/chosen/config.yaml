seed_everything: 0
checkpoint_every: 1000
best: true
model:
  class_path: lit_ope.DPEDecisionTransformer
  init_args:
    target_return: -3.0
    return_scale: null
    gamma: 1.0
    context: 3
    layers: 1
    heads: 1
    width: 16
    dropout: 0.0
    learning_rate: 0.01
    weight_decay: 0.0001
    warmup_steps: 5
    cosine_decay: false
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
    conditioned: true
data:
  source: log.csv
  columns: null
  env_id: auto
  batch_size: 64
  held_out: 0.1
  seed: 0
  context: 20
trainer:
  max_steps: 200
rollouts:
  episodes: 100
  validation_episodes: 10
  seed: 0
wandb:
  project: lit_ope
  entity: null
  mode: disabled
improve:
  enabled: false
  steps: null
  model_steps: null
  dpe: true
  policy: transformer
  limits: null
  improver: null
  reward_function: null
  simulator: null
