"""What memory and speed both read: the costs of the layers in a phase, and the stages that hold them."""
