"""Exports: a plan as a trainer's own settings, or as a Slurm job script that starts the trainer."""
