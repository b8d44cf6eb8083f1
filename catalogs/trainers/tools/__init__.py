"""One reader for each tool: its table of options, its defaults, and what takes more than a table to say."""
