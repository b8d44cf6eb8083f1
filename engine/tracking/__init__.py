"""A run under way: logs are joined into a campaign, measured, and set against the plan."""
