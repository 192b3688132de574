"""Run folders, stages, checkpoints and loggers."""
