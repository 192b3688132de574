# A small transformer on Pendulum logs that are generated on the spot. About a minute on a CPU.
model:
  class_path: lit_ope.DPEDecisionTransformer
  init_args:
    target_return: -120
    context: 5
    layers: 2
    width: 64
    dropout: 0.0
    learning_rate: 3.0e-3
    warmup_steps: 100
    cosine_decay: true
    behavior_steps: 1000
data:
  source: pendulum
  env_id: Pendulum-v1
  batch_size: 128
trainer:
  max_steps: 3000
