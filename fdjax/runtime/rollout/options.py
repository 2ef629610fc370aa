"""The flags that both plugins have, and the guard that they describe."""

import pkgutil
import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ..errors import UserError
from ..live.controls import Listener
from ..live.guard import Guard
from ..live.inputs import read_joints
from ..live.monitor import Monitor
from ..score.robot import short_name
from ..verdict import Fault
from .arm import LeRobotArm


@dataclass(kw_only=True)
class GuardOptions:
    # The folder that `fdjax export` wrote.
    bundle: Path | None = None
    # What an alarm does. log is the log-only mode, which records rollouts for calibration.
    on_alarm: str = "hold"
    # module:function, called with the verdict of each alarm in a thread of its own.
    callback: str | None = None
    # Picks a per-task threshold, and is written into the logs.
    task: str = ""
    # What the training datasets store: requested (LeRobot 0.4 and later), or sent, after clipping.
    dataset_actions: str = "requested"
    # The fastest that a joint closes in on the policy's target after a release, in its units a second.
    resume_speed: float = 30.0
    # The share of false alarms that marked rollouts lead to. Default: the calibration's, or 0.05.
    alpha: float | None = None
    # The budget in its place, for work without episodes.
    false_alarms_per_hour: float | None = None
    # Whether marked rollouts move the threshold.
    follow: bool = True
    # The live page's port on loopback. 0 takes a free one.
    page_port: int = 0
    # Where the monitor runs: cpu, cuda or mps.
    device: str = "cpu"
    # The CPU threads that it may use.
    threads: int = 1
    # Seconds of motion by which scoring may fall behind.
    max_delay: float = 0.5
    # Seconds for which the policy may give no command.
    max_pause: float = 20.0
    # Whether a camera that shows nothing like its view in training is a fault.
    check_views: bool = True
    # The folder for logs, alarms and thresholds. Default: BUNDLE/robot.
    records: Path | None = None
    # The outside code that the bundle may import: modules, module:Name or .py files, with commas between.
    plugins: str = ""


def guard_of(options: GuardOptions, flag: str, arm: LeRobotArm, **more: Any) -> Guard:
    """`flag` is what the options begin with. `more` are the guard's own."""
    if options.bundle is None:
        raise UserError(f"A guard needs {flag}.bundle, the folder that `fdjax export` wrote.")
    if options.dataset_actions not in ("requested", "sent"):
        raise UserError(f"{flag}.dataset_actions is {options.dataset_actions!r}. Choose requested or sent.")
    shared = ("device", "threads", "max_delay", "max_pause", "check_views", "records", "alpha", "follow")
    monitor = Monitor.load(
        options.bundle,
        threaded=True,
        log_only=options.on_alarm == "log",
        false_alarms_per_hour=options.false_alarms_per_hour,
        plugins=[name.strip() for name in options.plugins.split(",")],
        **{name: getattr(options, name) for name in shared},
    )
    _check_fit(monitor, arm)
    given = {
        "on_alarm": options.on_alarm,
        "callback": _callback(options.callback, flag),
        "task": options.task,
        "feed_sent": options.dataset_actions == "sent",
        "resume_speed": options.resume_speed,
        "clock": time.perf_counter,
    }
    return Guard(monitor, arm, **cast(Any, given | more))


def listen(
    guard: Guard, options: GuardOptions, robot: str, orders: Mapping[str, Callable[[], object]]
) -> Listener:
    """To `fdjax-robot` in another terminal."""
    bundle = guard.monitor.bundle
    listener = Listener(bundle.records, orders, robot)
    where = ["--records", str(bundle.records)] if options.records else []
    guard.release_hint = shlex.join(
        ["fdjax-robot", "release", str(bundle.folder), *where, "--robot", listener.name]
    )
    return listener


def _check_fit(monitor: Monitor, arm: LeRobotArm) -> None:
    """Refuse at the start what would be a fault at the first step."""
    manifest = monitor.manifest
    if (
        not (manifest.camera_model and manifest.camera_model.architecture.trunk)
        or monitor.bundle.ensemble.features
    ):
        raise UserError(
            "This bundle takes features or hidden states, which a robot does not have. Train on "
            "cameras alone, or call the Monitor from the policy's own loop."
        )
    if missing := set(map(short_name, manifest.cameras)) - set(map(short_name, arm.cameras)):
        raise UserError(
            f"The bundle watches the camera {min(missing)!r}, but --robot.cameras has: "
            f"{', '.join(arm.cameras) or 'none'}. Add it under that name."
        )
    robot = manifest.robot
    try:
        read_joints(dict.fromkeys(arm.sensors, 0.0), robot.state_names, len(robot.state_mean), "state")
        read_joints(dict.fromkeys(arm.joints, 0.0), robot.action_names, len(robot.anchors), "action")
    except Fault as fault:
        raise UserError(f"The bundle is not this robot's: {fault}") from None


def _callback(name: str | None, flag: str) -> Any:
    try:
        found = None if name is None else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot load {flag}.callback={name} ({error}). Give module:function.") from None
    if name is not None and not callable(found):
        raise UserError(f"{flag}.callback={name} is not a function. Give module:function.")
    return found
