# Overlay: a smaller transformer on a short schedule. About a minute on a CPU.
model:
  init_args:
    context: 5
    layers: 2
    width: 64
    dropout: 0.0
    learning_rate: 3.0e-3
    warmup_steps: 100
    cosine_decay: true
data:
  batch_size: 128
trainer:
  max_steps: 2000
