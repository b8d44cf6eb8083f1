"""Example scenarios, which the app offers to open."""
