"""The process of the `fdjax` command, and of `python -m fdjax`."""

from typing import NoReturn

from fdjax.cli.interrupt import run_interruptibly


def run() -> NoReturn:
    def command() -> int:
        from fdjax.cli.main import main  # Ctrl-C may come during the imports too.

        return main()

    run_interruptibly(command)


if __name__ == "__main__":
    run()
