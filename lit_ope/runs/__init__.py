"""`fit` and `test`: whole runs, for the command line and Python alike."""
