"""The parts of the fit: the measurements as functions of the constants, the solver, and the range."""
