"""From a log and candidate policies to estimates and verdicts."""
