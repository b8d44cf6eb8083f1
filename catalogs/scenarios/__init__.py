"""From a scenario file, or a trainer's config, to jobs."""
