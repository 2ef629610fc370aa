"""Flow matching over any velocity function. Noise is at time 0 and data at time 1."""
