"""`TrajectoryDataModule`, and the datasets and loaders that it serves."""
