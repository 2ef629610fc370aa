"""`fdjax-robot` from a checkout, where no bundle has installed it yet: `python -m fdjax.runtime`."""

import sys

from .command import main

if __name__ == "__main__":
    sys.exit(main())
