"""transformers' Trainer, with the accelerate and DeepSpeed files that shard it."""
