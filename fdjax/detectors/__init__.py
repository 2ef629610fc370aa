"""The world model and the baselines, behind one protocol."""
