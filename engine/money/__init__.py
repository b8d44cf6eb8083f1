"""Cost, scaling laws and the inverse questions."""
