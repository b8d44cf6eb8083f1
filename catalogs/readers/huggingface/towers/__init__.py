"""The vision and audio towers of a config.json, as tables of a TowerShape (transformers 5.27)."""
