"""Everything that steps a Gymnasium environment."""
