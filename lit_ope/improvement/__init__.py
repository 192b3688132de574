"""From a log to a policy that is better than it: the improvers, the policies that copy them, and the gate."""
