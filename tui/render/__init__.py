"""Thin renderers from a view's blocks to lines, CSV, Markdown and JSON."""
