# Overlay: optimise a policy in learned simulators, and teach it to the transformer if it is shown to beat the log.
improve:
  enabled: true
