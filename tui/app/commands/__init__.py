"""What the keys and the palette do, by subject. `do_save` is the command named save."""
