"""The release gate: whether a new policy is free of the causes that a stress test found."""
