"""Training logs, read as streams. A format is one entry in formats.py."""
