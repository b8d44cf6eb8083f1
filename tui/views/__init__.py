"""Each answer, written once as plain blocks."""
