"""Works out the calls that a Python script or a notebook would make, from its syntax tree. It is never run."""
