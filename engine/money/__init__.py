"""Calendar time, cost, scaling laws and the inverse questions."""
