"""The terminal: entry point, commands, app, views and files. Nothing here is public Python API."""
