"""A model's shape, the layers that it describes, and their parameter counts."""
