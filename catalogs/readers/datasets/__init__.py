"""Measures a data set: its rows, their shapes and their tokens."""
