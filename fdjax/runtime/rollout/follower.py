"""The robot plugin: an SO follower with a guard in its two calls, under any of LeRobot's strategies."""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from lerobot.robots import RobotConfig
from lerobot.robots.so_follower import SOFollower, SOFollowerRobotConfig

from ..console.console import Console
from ..errors import UserError
from ..live.controls import Listener
from ..live.journal import log
from .arm import LeRobotArm
from .options import GuardOptions, guard_of, listen

# LeRobot tells a robot nothing of episodes, so its homing and its reset phase are known by their callers.
# If it renames them, they are watched, and end in a hold rather than in silence.
_BETWEEN_EPISODES = frozenset({"return_to_initial_position", "_reset_loop", "follower_smooth_move_to"})
_CALLERS = 8
_PAUSED = "DAgger is paused."


@RobotConfig.register_subclass("so101_guarded")
@RobotConfig.register_subclass("so100_guarded")
@dataclass
class GuardedFollowerConfig(GuardOptions, SOFollowerRobotConfig):
    # Whether the policy's first step starts an episode. If not, `fdjax-robot start` does.
    auto_start: bool = True
    # Whether to serve the live page.
    page: bool = False


class GuardedFollower(SOFollower):
    """Keeps the follower's `name`, on which the path of its motor calibration depends."""

    config_class = GuardedFollowerConfig
    # Otherwise LeRobot would fill an asynchronous policy's pauses with commands, which look like a stall.
    supports_command_hold = True

    def __init__(self, config: GuardedFollowerConfig) -> None:
        super().__init__(config)
        self._listener: Listener | None = None
        self._console: Console | None = None
        self._phase = "autonomous"
        self._arm = LeRobotArm(self, super().get_observation, super().send_action)
        try:
            if config.on_alarm in ("retry", "hand_over"):
                raise UserError(
                    f"A robot cannot stop the policy, which {config.on_alarm} needs. Use the plain robot "
                    "with --strategy.type=guarded."
                )
            self.guard = guard_of(config, "--robot", self._arm, auto_start=config.auto_start)
        except UserError as error:
            if all(frame.f_code.co_name != "_prepare_rollout_devices" for frame in _callers()):
                raise
            # lerobot-rollout would bury the message under two tracebacks. Nothing is connected yet.
            print(f"fdjax: {error}", file=sys.stderr)
            raise SystemExit(2) from None

    def connect(self, calibrate: bool = True) -> None:
        guard, config = self.guard, self.config
        super().connect(calibrate)
        # The strategy owns the keyboard.
        self._console = Console(guard, keys=False, page=config.page, port=config.page_port)
        orders: dict[str, Callable[[], object]] = {
            "start": guard.start_episode,
            "end": guard.end_episode,
            "hold": guard.hold,
            "release": guard.release,
        }
        self._listener = listen(guard, config, config.id or self.name, orders)
        if not config.auto_start:
            log.warning("fdjax watches nothing until: fdjax-robot start %s", config.bundle)

    def get_observation(self) -> dict[str, Any]:
        self._follow_dagger()
        return self._arm.observe(None if self._between_episodes() else self.guard)

    def send_action(self, action: dict[str, Any]) -> dict[str, Any]:
        target = {name: value for name, value in action.items() if name.endswith(".pos")}
        between, ramping = self._between_episodes(), self.guard.supporting
        sent = self.guard.command(target, watched=not between)
        if ramping or self.guard.supporting:
            # LeRobot records the dictionary that it passed, and not the one that it gets back.
            action.update(sent)
        return sent

    def hold(self) -> None:
        """LeRobot's hook for a policy that has no command ready. It is not the alarm's hold."""
        self.guard.wait()

    def disconnect(self) -> None:
        """Closes whatever is still open: a dead camera must not leave the bus behind."""
        if self._listener and self._console:
            self._listener.stop()
            self._console.close()
        if self.guard.supporting:
            log.error("fdjax leaves the torque ON, since the arm was held. Support it before you reconnect.")
        self.guard.monitor.end(whole=False)
        self.guard.end_episode(rearm=True)
        self._arm.forget()
        try:
            self.bus.disconnect(self.config.disable_torque_on_disconnect and not self.guard.supporting)
            for camera in self.cameras.values():
                if camera.is_connected:
                    camera.disconnect()
        finally:
            self.guard.monitor.wait()

    def _between_episodes(self) -> bool:
        """Ends the episode, if so."""
        if between := any(frame.f_code.co_name in _BETWEEN_EPISODES for frame in _callers()):
            self.guard.end_episode(rearm=True)
            if self.guard.cause and self.guard.cause.reason == _PAUSED:
                self.guard.release()
        return between

    def _follow_dagger(self) -> None:
        """An alarm pauses DAgger, and the person's correction or the policy's return ends the hold."""
        loops = (frame for frame in _callers() if frame.f_globals["__name__"].endswith(".strategies.dagger"))
        if (loop := next(loops, None)) is None:
            return
        events, guard = loop.f_locals["self"]._events, self.guard
        before, self._phase = self._phase, events.phase.value
        if self._phase == "paused":
            guard.hold(_PAUSED)
        elif self._phase != before:
            (guard.hand_over if self._phase == "correcting" else guard.release)()
        elif self._phase == "autonomous" and guard.cause:
            events.request_transition("pause_resume")


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    for _ in range(_CALLERS):
        if frame and (frame := frame.f_back):
            yield frame
