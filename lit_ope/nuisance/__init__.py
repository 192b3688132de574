"""The models that an estimate needs and that are not themselves of interest. Each is fitted once, and then frozen."""
