"""Files on disk: scenarios, drafts and the recent list."""
