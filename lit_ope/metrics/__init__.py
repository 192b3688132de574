"""torchmetrics state around the pure functions."""
