"""Real trainers on models with random weights: how they are built, and how a step is measured."""
