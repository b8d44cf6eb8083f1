"""One folder for each trainer, and beside them what they share. docs/architecture.md says what a folder may hold."""
