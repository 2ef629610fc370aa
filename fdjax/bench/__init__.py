"""How fast each stage runs on this machine, with random weights and made-up data."""
