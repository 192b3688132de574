# The behaviour policy alone: behaviour cloning.
model:
  class_path: lit_ope.GaussianBehaviorPolicy
data:
  source: pendulum
