"""Generation by an inference engine, from the same operations as training: its memory, its time and its place."""
