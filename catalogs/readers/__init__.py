"""Readers of outside files that belong to no one trainer: scenarios, models, data sets, logs, scripts and Slurm."""
