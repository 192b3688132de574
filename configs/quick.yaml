# Overlay: a short schedule at a higher rate. Minutes on a CPU.
model:
  init_args:
    learning_rate: 1.0e-3
    warmup_steps: 200
    cosine_decay: true
trainer:
  max_steps: 3000
  limit_val_batches: 0
