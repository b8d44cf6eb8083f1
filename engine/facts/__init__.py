"""What the engine is told about the world: GPUs, frameworks and the catalog that holds them."""
