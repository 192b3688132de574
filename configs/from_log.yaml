# From your own log to a better policy. Give --data.source, and --data.columns where a table needs it.
# If no gain can be shown, these settings copy the logging policy and do not gamble on its lucky episodes.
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
trainer:
  max_steps: 2000
