"""Neural networks and distributions, in plain PyTorch."""
