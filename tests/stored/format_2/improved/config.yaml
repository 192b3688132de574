seed_everything: 0
checkpoint_every: 1000
model:
  class_path: lit_ope.DPEDecisionTransformer
  init_args:
    target_return: null
    return_scale: null
    gamma: 1.0
    context: 3
    layers: 1
    heads: 1
    width: 16
    dropout: 0.0
    learning_rate: 0.003
    weight_decay: 0.0001
    warmup_steps: 5
    cosine_decay: true
    max_grad_norm: 0.25
    weights: false
    weighted: advantage
    density: clipped_pdf
    cdf_offset: 0.1
    dimensions: mean
    cumulative: false
    advantage: none
    lookahead: step
    beta: 0.4
    behavior: likelihood
    behavior_steps: 20
    behavior_width: 16
    compiled: false
    conditioned: false
data:
  source: offers.csv
  columns: null
  env_id: auto
  batch_size: 128
  held_out: 0.1
  seed: 0
  context: 20
trainer:
  max_steps: 100
rollouts:
  episodes: 100
  validation_episodes: 10
  seed: 0
wandb:
  project: lit_ope
  entity: null
  mode: disabled
improve:
  enabled: true
  steps: 80
  model_steps: 200
  dpe: true
