"""Train policies from logged episodes and estimate what a policy is worth."""
