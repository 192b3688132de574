"""Sources in, `Episodes` and batches out."""
