"""What is fitted to the log, and shared between candidates."""
