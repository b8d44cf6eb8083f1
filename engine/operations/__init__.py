"""One module for each operation: its weights, work, saved tensors and traffic. Everything above only adds them up."""
