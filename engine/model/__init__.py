"""A decoder's shape, and the parameters and FLOPs that follow from it."""
