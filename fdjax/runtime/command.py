"""`fdjax-robot`: the commands for the robot's machine. Only `record` loads torch."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .bundle.folder import Bundle, records_folder
from .errors import UserError
from .live.controls import order
from .records import alarm_clips
from .records.files import numbered
from .records.in_force import Thresholds
from .records.replay import write_page
from .records.rollouts import Rollout, mark, read_rollouts
from .records.thresholds import calibrate, calibration_file
from .score.calibration import Calibration

_ORDERS = {
    "start": "Start an episode on the running robot.",
    "end": "End its episode. Nothing is watched until the next.",
    "hold": "Stop the arm where it is.",
    "retry": "Go back and try again. This takes the guarded strategy.",
    "release": "End a hold. The arm ramps to the policy's target.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    try:
        if given.command in _ORDERS:
            order(records_folder(given.bundle, given.records), given.command, robot=given.robot)
            print(f"The robot took the order to {given.command}.")
        elif given.command == "record":
            _record(given)
        else:
            given.run(Bundle.open(given.bundle, given.records), given)
    except UserError as error:
        print(f"fdjax-robot: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"fdjax-robot: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        return 2
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fdjax-robot", description="Calibrate and control an fdjax bundle.")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, text: str, run: object = None) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text)
        command.add_argument("bundle", type=Path, metavar="BUNDLE")
        command.add_argument("--records", metavar="DIR", help="if the robot's are not in BUNDLE/robot")
        command.set_defaults(run=run)
        return command

    add("status", "Check the bundle's files, and list its threshold, rollouts and alarms.", _status)
    marking = add("mark", "Say which rollouts succeeded, and in which the last alarm was false.", _mark)
    for flag in ("--success", "--failure", "--false-alarm", "--true-alarm"):
        marking.add_argument(flag, type=int, nargs="+", action="extend", default=[], metavar="N")
    fitting = add("calibrate", "Set the threshold from the rollouts marked as successes.", _calibrate)
    fitting.add_argument("--alpha", type=float, default=0.05, help="share of false alarms (default: 0.05)")
    fitting.add_argument("--per-task", action="store_true", help="a threshold for each task")
    shape = fitting.add_mutually_exclusive_group()
    shape.add_argument("--band", action="store_const", const=True, help="a threshold that varies over time")
    shape.add_argument("--constant", dest="band", action="store_const", const=False, help="one for all times")
    fitting.add_argument("--since", type=int, default=1, metavar="N", help="leave out rollouts before N")
    fitting.add_argument(
        "--allow-mismatch", action="store_true", help="even if a camera or joint differs from training"
    )
    replaying = add("replay", "Write a saved alarm as a web page.", _replay)
    replaying.add_argument("alarm", type=int, nargs="?", metavar="N", help="default: the newest")
    for name, text in _ORDERS.items():
        add(name, text).add_argument("--robot", metavar="ID", help="its --robot.id, if several are running")
    text = "Replay a LeRobot dataset through a LeRobot policy, and record a layer's hidden states."
    _add_record_options(commands.add_parser("record", help=text, description=text))
    return parser


def _add_record_options(command: argparse.ArgumentParser) -> None:
    add, reductions = command.add_argument, ("first", "last", "mean")
    add("policy", metavar="POLICY", help="a checkpoint, as --policy.path takes it")
    add("dataset", type=Path, metavar="DATASET")
    add("--layer", required=True, help="its name among the policy's named_modules()")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder; or DATASET, to write into it")
    add("--name", default="hidden", help="what --features will call them (default: hidden)")
    add("--inputs", action="store_true", help="record what goes into the layer")
    add("--position", choices=reductions, default="mean", help="of the action chunk (default: mean)")
    add("--flow-step", choices=reductions, default="last", help="of the layer's calls (default: last)")
    add("--axis", type=int, default=-1, help="the one with the features (default: -1)")
    add("--device", default="cpu", help="cpu, cuda or mps (default: cpu)")


def _record(given: argparse.Namespace) -> None:
    try:
        from .features.record import record
        from .features.recorder import Recorder
    except ImportError as error:
        raise UserError(f"Recording needs LeRobot ({error}). Run it in the policy's environment.") from None
    options = {name: getattr(given, name) for name in ("layer", "position", "flow_step", "inputs", "axis")}
    folder = record(
        given.policy, given.dataset, given.out, given.name, given.device, partial(Recorder, **options)
    )
    print(f"The states are in {folder}. Next: fdjax separability {given.out} --features {given.name}")


def _status(bundle: Bundle, _: argparse.Namespace) -> None:
    manifest, rollouts = bundle.manifest, read_rollouts(bundle.records, bundle.manifest.detector)
    watched = " and ".join((*manifest.cameras, *bundle.ensemble.features))
    print(f"{bundle.folder} is intact. It watches {watched} at {manifest.rate:g} Hz.")
    if calibration_file(bundle.records, manifest.detector).exists():
        print("Calibrated on the robot.")
    elif manifest.calibration:
        print("Calibrated before the export.")
    _print_thresholds(bundle, rollouts)
    row = "{:>7}  {:19}  {:>7}  {:>8}  {:5}  {:7}  {}".format
    print("\n" + row("Rollout", "Started", "Seconds", "Peak", "Alarm", "Mark", "Counts"))
    for item in rollouts:
        print(
            row(
                item.number,
                item.heading.get("started", ""),
                f"{len(item.scores) / manifest.rate:.1f}",
                f"{item.scores.max():.4g}" if len(item.scores) else "-",
                {None: "?", True: "false", False: "true"}[item.alarms[-1]] if item.alarms else "no",
                {None: "-", True: "success", False: "failure"}[item.success],
                _counts(item) + (f"  [{item.task}]" if item.task else ""),
            )
        )
    print(f"\nSaved alarms: {len(_clips(bundle))}.")


def _print_thresholds(bundle: Bundle, rollouts: Sequence[Rollout]) -> None:
    """With the settings that the robot last ran with."""
    last: dict[str, Any] = next(
        (item.heading["options"] for item in reversed(rollouts) if "options" in item.heading), {}
    )
    thresholds = Thresholds(bundle, **last)
    print("\n".join(map(thresholds.sentence, thresholds.in_force)) or "It has no threshold, so it only logs.")


def _counts(rollout: Rollout) -> str:
    if rollout.flaw or rollout.success is False:
        return f"no: {rollout.flaw or 'it failed'}"
    if not rollout.log_only and not all(rollout.alarms):
        return "no: its alarm was true" if False in rollout.alarms else "if its alarm is marked false"
    return "yes" if rollout.success or rollout.is_stretch else "if marked a success"


def _mark(bundle: Bundle, given: argparse.Namespace) -> None:
    outcomes = dict.fromkeys(given.success, True) | dict.fromkeys(given.failure, False)
    alarms = dict.fromkeys(given.false_alarm, True) | dict.fromkeys(given.true_alarm, False)
    if not (outcomes or alarms):
        raise UserError("No rollout was named. Give --success or --failure their numbers.")
    mark(bundle.records, outcomes, alarms)
    rollouts = read_rollouts(bundle.records, bundle.manifest.detector)
    for item in rollouts:
        if item.flaw and item.success and item.number in outcomes:
            print(f"Rollout {item.number} does not count: {item.flaw}.")
    print(f"{sum(_counts(item) == 'yes' for item in rollouts)} successes count for the threshold.")
    _print_thresholds(bundle, rollouts)


def _calibrate(bundle: Bundle, given: argparse.Namespace) -> None:
    calibration, suspects = calibrate(
        bundle, given.alpha, given.per_task, given.band, given.since, given.allow_mismatch
    )
    print(f"{_described(calibration)} It applies from the robot's next start.")
    for number in suspects:
        print(f"Rollout {number} peaks far above the rest. If it failed, mark it so and calibrate again.")


def _replay(bundle: Bundle, given: argparse.Namespace) -> None:
    clips = _clips(bundle)
    number = max(clips, default=1) if given.alarm is None else given.alarm
    if number not in clips:
        raise UserError(f"There is no alarm {number}. Those saved are: {list(clips) or 'none'}.")
    print(f"Open {write_page(clips[number], bundle.manifest.rate)}")


def _clips(bundle: Bundle) -> dict[int, Path]:
    return numbered(bundle.records / alarm_clips.FOLDER, alarm_clips.SUFFIX)


def _described(calibration: Calibration) -> str:
    return " ".join(
        f"{'Band height' if calibration.band else 'Threshold'}{f' for {task!r}' if task else ''}: "
        f"{item.height:.4g}, from {item.count} successes at alpha {calibration.alpha:g}."
        for task, item in calibration.thresholds.items()
    )
