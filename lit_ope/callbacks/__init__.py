"""Callbacks that score a model and draw its figures."""
