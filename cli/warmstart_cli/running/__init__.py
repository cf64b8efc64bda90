"""The parts of `warmstart run`."""
