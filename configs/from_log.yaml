# From your own log to a better policy. Give --data.source, and --data.columns where a table needs it.
# The model and the trainer are those of the transformer, which the run uses only where history matters.
model:
  class_path: lit_ope.DPEDecisionTransformer
  init_args:
    conditioned: false
    weights: false
    advantage: none
    context: 6
    layers: 2
    width: 64
    dropout: 0.0
    learning_rate: 3.0e-3
    warmup_steps: 100
    cosine_decay: true
    behavior_steps: 500
data:
  source: pendulum
  batch_size: 128
improve:
  enabled: true
  policy: auto
trainer:
  max_steps: 2000
