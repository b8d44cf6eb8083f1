"""The time of one training step, and how far to trust it."""
