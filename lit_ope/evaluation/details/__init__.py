"""What a report says beside the mean: groups, bad cases, differences in action, and hidden confounding."""
