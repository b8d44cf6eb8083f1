"""What this cluster offers, from Slurm or nvidia-smi."""
