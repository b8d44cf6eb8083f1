"""Views that weigh one plan against another: cost, scaling laws, solving, comparing and requests."""
