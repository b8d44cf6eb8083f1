"""Hugging Face config.json files, read without torch or the network."""
