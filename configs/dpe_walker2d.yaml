# The DPE paper's settings (its Table 3) on D4RL's walker2d-medium-v2, which is downloaded once.
model:
  class_path: lit_ope.DPEDecisionTransformer
  init_args:
    target_return: 5000
    return_scale: 1000
    context: 20
    layers: 3
    heads: 1
    width: 128
    dropout: 0.1
    learning_rate: 1.0e-4
    weight_decay: 1.0e-4
    warmup_steps: 10000
    max_grad_norm: 0.25
data:
  source: walker2d-medium-v2
  env_id: Walker2d-v5
  batch_size: 64
  held_out: 0.05
trainer:
  max_steps: 100000
