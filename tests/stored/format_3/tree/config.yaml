seed_everything: 0
checkpoint_every: 1000
model:
  class_path: lit_ope.DPEDecisionTransformer
  init_args:
    target_return: null
    return_scale: null
    gamma: 1.0
    context: 6
    layers: 2
    heads: 1
    width: 64
    dropout: 0.0
    learning_rate: 0.003
    weight_decay: 0.0001
    warmup_steps: 100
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
    behavior_steps: 500
    behavior_width: 128
    compiled: false
    conditioned: false
data:
  source: offers.csv
  columns: obs=months+days_away,action=offer,eligible=allowed,reward=revenue,minimize=cost
  env_id: auto
  batch_size: 128
  held_out: 0.1
  seed: 0
  context: 20
trainer:
  max_steps: 2000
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
  steps: null
  model_steps: null
  dpe: true
  policy: tree
  limits:
    cost: 8.0
  improver: null
  reward_function: null
  simulator: null
