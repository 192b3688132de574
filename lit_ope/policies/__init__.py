"""Files and callables in, `Policy` out."""
