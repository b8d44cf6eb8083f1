"""A plan as the text that launchers read."""
