"""How a person watches and commands a running guard: keys, and a page."""
