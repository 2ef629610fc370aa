"""The run folder, and all that is stored in it."""
