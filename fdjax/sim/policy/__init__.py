"""The simulator's learned policy. It alone in `sim` needs JAX."""
