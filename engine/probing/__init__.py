"""Short trial runs of a job: which to make, and what they show."""
