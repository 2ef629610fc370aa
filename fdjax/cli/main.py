"""The `fdjax` command."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

import tyro

from fdjax.cli import (
    bench,
    cache,
    calibrate,
    demo,
    detect,
    evaluate,
    export,
    inspect,
    interrupt,
    judge,
    probes,
    progress,
    settings,
    sim,
    sweep,
)
from fdjax.cli.arguments import split_overrides
from fdjax.errors import UserError
from fdjax.training.allocator import keep_freed_memory

Command = (
    demo.Demo
    | inspect.Inspect
    | detect.Train
    | detect.Validate
    | calibrate.Calibrate
    | detect.Score
    | evaluate.Evaluate
    | judge.Judge
    | judge.Compare
    | judge.Curate
    | export.Export
    | export.Runtime
    | sweep.Sweep
    | probes.Separability
    | probes.Fuse
    | progress.Progress
    | sim.Commands
    | bench.Bench
    | cache.Cache
    | settings.Settings
)

_DESCRIPTION = "Failure detection for learned robot policies, trained on successful demonstrations alone."


class _ToStderr(logging.Handler):
    """Looks the stream up for each message, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(
            f"{'Warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}",
            file=sys.stderr,
        )


def main(arguments: Sequence[str] | None = None) -> int:
    keep_freed_memory()
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments == ["--version"]:
        print(f"fdjax {version('fdjax')}")
        return 0
    log = logging.getLogger("fdjax")
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.INFO)
    try:
        rest, overrides = split_overrides(sim.as_one_word(arguments) or ["--help"])
        command: Command = tyro.cli(
            Command,
            args=rest,
            prog="fdjax",
            description=_DESCRIPTION,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
        command(overrides)
    except UserError as error:
        print(f"fdjax: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # Whatever reads the output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(
            f"fdjax: {where}{error.strerror or error}. Check the path, its permissions and the free space.",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        print(interrupt.MESSAGE, file=sys.stderr)
        return interrupt.STATUS
    return 0
