"""The commands, as plain functions. Each has a file."""
