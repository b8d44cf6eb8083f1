"""A scenario resolved into a job: its recipe, data, phases and partition, and the rules for its layout."""
