"""The app's widgets, by screen region."""
