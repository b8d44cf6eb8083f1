"""Memory per GPU, on the worst pipeline stage at the worst moment of a step."""
