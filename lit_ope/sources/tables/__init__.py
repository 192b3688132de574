"""Tables with one row a step: their formats, the roles of their columns, and their episodes."""
