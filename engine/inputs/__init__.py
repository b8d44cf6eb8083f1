"""What the user says: the scenario's keys, and how their values are read."""
