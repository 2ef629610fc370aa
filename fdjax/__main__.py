"""`python -m fdjax`."""

from fdjax.cli.main import run

run()
