"""Works out the commands in a shell script from its text. Nothing in it is ever run."""
