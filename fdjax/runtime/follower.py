"""The LeRobot plugin: an SO follower with a guard in its two calls."""

import inspect
import pkgutil
import shlex
import sys
import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from lerobot.robots import RobotConfig
from lerobot.robots.so_follower import SOFollower, SOFollowerRobotConfig

from .errors import UserError
from .live.controls import Listener
from .live.episode import log
from .live.guard import Guard, Pose, Reaction
from .live.inputs import read_joints
from .live.monitor import Monitor
from .score.robot import short_name
from .verdict import Fault

# LeRobot tells a robot nothing of episodes, so its homing and its reset phase are known by their callers.
# If it renames them, they are watched, and end in a hold rather than in silence.
_BETWEEN_EPISODES = frozenset({"return_to_initial_position", "_reset_loop", "follower_smooth_move_to"})
_CALLERS = 6


@RobotConfig.register_subclass("so101_guarded")
@RobotConfig.register_subclass("so100_guarded")
@dataclass
class GuardedFollowerConfig(SOFollowerRobotConfig):
    # The folder that `fdjax export` wrote.
    bundle: Path | None = None
    # hold, callback, or log: the log-only mode, which records rollouts for calibration.
    on_alarm: str = "hold"
    # module:function, called with the verdict of each alarm in a thread of its own.
    callback: str | None = None
    # Picks a per-task threshold, and is written into the logs.
    task: str = ""
    # Whether the policy's first step starts an episode. If not, `fdjax-robot start` does.
    auto_start: bool = True
    # What the training datasets store: requested (LeRobot 0.4 and later), or sent, after clipping.
    dataset_actions: str = "requested"
    # The fastest that a joint closes in on the policy's target after a release, in its units a second.
    resume_speed: float = 30.0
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


class GuardedFollower(SOFollower):
    """Keeps the follower's `name`, on which the path of its motor calibration depends."""

    config_class = GuardedFollowerConfig
    # Otherwise LeRobot would fill an asynchronous policy's pauses with commands, which look like a stall.
    supports_command_hold = True

    def __init__(self, config: GuardedFollowerConfig) -> None:
        super().__init__(config)
        self._observation: dict[str, Any] = {}
        self._listener: Listener | None = None
        try:
            self.guard = self._guarded(config)
        except UserError as error:
            if not _called_from({"_prepare_rollout_devices"}):
                raise
            # lerobot-rollout would bury the message under two tracebacks. Nothing is connected yet.
            print(f"fdjax: {error}", file=sys.stderr)
            raise SystemExit(2) from None

    def _guarded(self, config: GuardedFollowerConfig) -> Guard:
        bundle = _check_config(config)
        monitor = Monitor.load(
            bundle,
            device=config.device,
            threaded=True,
            threads=config.threads,
            log_only=config.on_alarm == "log",
            max_delay=config.max_delay,
            max_pause=config.max_pause,
            check_views=config.check_views,
            records=config.records,
            plugins=[name.strip() for name in config.plugins.split(",")],
        )
        self._check_fit(monitor)
        return Guard(
            monitor,
            self,
            on_alarm=cast(Reaction, config.on_alarm),
            callback=_callback(config.callback),
            task=config.task,
            auto_start=config.auto_start,
            feed_sent=config.dataset_actions == "sent",
            resume_speed=config.resume_speed,
            clock=time.perf_counter,
        )

    def connect(self, calibrate: bool = True) -> None:
        super().connect(calibrate)
        guard = self.guard
        orders: dict[str, Callable[[], None]] = {
            "start": guard.start_episode,
            "end": guard.end_episode,
            "release": guard.release,
        }
        bundle = guard.monitor.bundle
        self._listener = Listener(bundle.records, orders, self.config.id or self.name)
        where = ["--records", str(bundle.records)] if self.config.records else []
        guard.release_hint = shlex.join(
            ["fdjax-robot", "release", str(bundle.folder), *where, "--robot", self._listener.name]
        )
        if not self.config.auto_start:
            log.warning("fdjax watches nothing until: fdjax-robot start %s", self.config.bundle)

    def get_observation(self) -> dict[str, Any]:
        between = self._between_episodes()
        try:
            self._observation = super().get_observation()
        except Exception as error:
            # Before the first observation nothing has moved. After it, a teardown would cut the torque.
            if not self._observation:
                raise
            if not between:
                self.guard.broke(f"{error!r}. Check the cables.")
            return self._stale()
        pose = {name: self._observation[name] for name in self.action_features}
        if not between:
            self.guard.see({name: self._observation.get(name) for name in self.cameras}, pose)
        return dict(self._observation)

    def send_action(self, action: dict[str, Any]) -> dict[str, Any]:
        target = {name: value for name, value in action.items() if name.endswith(".pos")}
        return self.guard.command(target, watched=not self._between_episodes())

    def hold(self) -> None:
        """LeRobot's hook for a policy that has no command ready. It is not the alarm's hold."""
        self.guard.wait()

    def disconnect(self) -> None:
        """Closes whatever is still open: a dead camera must not leave the bus behind."""
        if self._listener is not None:
            self._listener.stop()
        if self.guard.supporting:
            log.error("fdjax leaves the torque ON, since the arm was held. Support it before you reconnect.")
        self.guard.monitor.end(whole=False)
        self.guard.end_episode(rearm=True)
        self._observation = {}
        try:
            self.bus.disconnect(self.config.disable_torque_on_disconnect and not self.guard.supporting)
            for camera in self.cameras.values():
                if camera.is_connected:
                    camera.disconnect()
        finally:
            self.guard.monitor.wait()

    def measure(self) -> Pose:
        read = self.bus.sync_read("Present_Position", num_retry=self.config.num_read_retries)
        return {f"{motor}.pos": value for motor, value in read.items()}

    def drive(self, target: Pose) -> Pose:
        return super().send_action(target)

    def pin(self, target: Pose) -> None:
        self.bus.sync_write("Goal_Position", {name.removesuffix(".pos"): at for name, at in target.items()})

    def _between_episodes(self) -> bool:
        """Ends the episode, if so."""
        if between := _called_from(_BETWEEN_EPISODES):
            self.guard.end_episode(rearm=True)
        return between

    def _stale(self) -> dict[str, Any]:
        """The last frames, with the joints as they are now if the bus still answers."""
        try:
            return self._observation | self.measure()
        except Exception:  # Each bus fails with types of its own.
            return dict(self._observation)

    def _check_fit(self, monitor: Monitor) -> None:
        """Refuse at the start what would be a fault at the first step."""
        manifest, zeros = monitor.manifest, dict.fromkeys(self.action_features, 0.0)
        if (
            not (manifest.camera_model and manifest.camera_model.architecture.trunk)
            or monitor.bundle.ensemble.features
        ):
            raise UserError(
                "This bundle takes features or hidden states, which a follower does not have. Train on "
                "cameras alone, or call the Monitor from the policy's own loop."
            )
        if missing := set(map(short_name, manifest.cameras)) - set(map(short_name, self.cameras)):
            raise UserError(
                f"The bundle watches the camera {min(missing)!r}, but --robot.cameras has: "
                f"{', '.join(self.cameras) or 'none'}. Add it under that name."
            )
        try:
            read_joints(zeros, manifest.robot.state_names, len(manifest.robot.state_mean), "state")
            read_joints(zeros, manifest.robot.action_names, len(manifest.robot.anchors), "action")
        except Fault as fault:
            raise UserError(f"The bundle is not an SO follower's: {fault}") from None


def _called_from(functions: Container[str]) -> bool:
    frame = inspect.currentframe()
    for _ in range(_CALLERS):
        frame = frame.f_back if frame else None
        if frame and frame.f_code.co_name in functions:
            return True
    return False


def _check_config(config: GuardedFollowerConfig) -> Path:
    """Gives the bundle."""
    if config.bundle is None:
        raise UserError("A guarded follower needs --robot.bundle, the folder that `fdjax export` wrote.")
    if config.dataset_actions not in ("requested", "sent"):
        raise UserError(f"--robot.dataset_actions is {config.dataset_actions!r}. Choose requested or sent.")
    return config.bundle


def _callback(name: str | None) -> Any:
    try:
        found = None if name is None else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot load --robot.callback={name} ({error}). Give module:function.") from None
    if name is not None and not callable(found):
        raise UserError(f"--robot.callback={name} is not a function. Give module:function.")
    return found
