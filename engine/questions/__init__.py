"""Questions that take several plans: what would fit or be faster, a run under way, and measured runs."""
