"""A scenario resolved into a job: its recipe, its data and its partition."""
