"""A stack of the user's own."""
