"""`python -m fdjax`."""

import sys

from fdjax.cli.main import main

sys.exit(main())
