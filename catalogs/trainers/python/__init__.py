"""People's own Python scripts and notebooks, which use transformers, TRL, peft or Unsloth."""
