"""The report: drawn from the results alone."""
