# The value of the policy that wrote a log, from its reward sequences. Any source with episodes and rewards will do.
model:
  class_path: lit_ope.RewardDDPM
  init_args:
    preset: small
    gamma: 1.0
    samples: 1000
data:
  source: pendulum
