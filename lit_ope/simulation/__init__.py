"""Simulators, the rollouts in them, and the tests of both against the log."""
