# Overlay: every GPU of this machine, one process each.
trainer:
  strategy: ddp
  devices: -1
