# Overlay: the plain Decision Transformer, with no weights and no advantage.
model:
  init_args:
    weights: false
    advantage: none
