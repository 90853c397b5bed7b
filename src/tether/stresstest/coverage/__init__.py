"""What a stress test covered: the conditions that the victim met, and those that it did not."""
