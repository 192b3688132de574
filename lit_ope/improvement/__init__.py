"""From a log to a policy that is better than it: where to train, which actor to keep, and what to teach."""
