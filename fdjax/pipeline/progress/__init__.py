"""The `fdjax progress` commands that read datasets and runs."""
