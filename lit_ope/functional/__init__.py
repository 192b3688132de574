"""The maths, as pure tensor functions."""
