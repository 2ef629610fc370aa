"""The process of the `fdjax` command, and of `python -m fdjax`."""

import gc
import os
from typing import NoReturn

from fdjax.cli.interrupt import run_interruptibly


def run() -> NoReturn:
    # Importing and tracing make millions of objects that all stay. Searching them for cycles takes a third.
    gc.set_threshold(50_000)
    # Arrow's own allocator would keep a second heap, for tables that are small.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

    def command() -> int:
        from fdjax.cli.main import main  # Ctrl-C may come during the imports too.

        return main()

    run_interruptibly(command)


if __name__ == "__main__":
    run()
