"""How a job is split over GPUs: the rules, the pipeline's stages and the search."""
