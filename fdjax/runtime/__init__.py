"""What the robot and offline scoring share, so that the two cannot drift. NumPy and relative imports only."""
