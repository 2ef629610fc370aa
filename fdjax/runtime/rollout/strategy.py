"""The strategy plugin: episodes of any LeRobot robot under a guard, with retries and hand-overs."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import Any, ClassVar

from lerobot.rollout import RolloutContext, RolloutStrategy, RolloutStrategyConfig
from lerobot.rollout.strategies.core import send_next_action
from lerobot.utils.cycle_timer import CycleTimer

from ..console.console import Console
from ..console.orders import Order
from ..errors import UserError
from ..live.guard import Guard
from ..live.journal import log
from .arm import LeRobotArm, Observation
from .leader import Leader
from .options import GuardOptions, guard_of, listen
from .recording import COLUMNS, Recording

_REACTIONS = ("hold", "retry", "hand_over", "callback", "log")


@RolloutStrategyConfig.register_subclass("guarded")
@dataclass
class GuardedStrategyConfig(GuardOptions, RolloutStrategyConfig):
    dataset_mode: ClassVar[str] = "optional"

    # The retries in an episode, after which an alarm holds.
    tries: int = 3
    # How much motion a retry undoes; inf for all. Default: to the last normal point.
    retry_seconds: float | None = None
    # The fastest that a joint goes back, in its units a second. Default: from the demonstrations.
    retry_speed: float | None = None
    # How far a joint may lag on the way back before that is a collision.
    tolerance: float | None = None
    # The policy's time for each try. Default: until a key ends the episode.
    episode_seconds: float | None = None
    # The time between episodes. Default: until a key starts the next.
    reset_seconds: float | None = None
    # Whether to serve the live page.
    page: bool = True

    def requires_streaming_encoding(self) -> bool:
        return True

    def extra_dataset_features(self) -> dict[str, dict]:
        return {name: {"dtype": "bool", "shape": (1,), "names": None} for name in COLUMNS.values()}


class _GuardedRobot:
    """Stands in for LeRobot's robot, so that its own helpers move the arm through the guard."""

    supports_hold = True

    def __init__(self, robot: Any, arm: LeRobotArm, guard: Guard) -> None:
        self._robot, self._guard = robot, guard
        self.get_observation, self.hold = partial(arm.observe, guard), guard.wait

    def send_action(self, action: dict[str, Any]) -> dict[str, float]:
        return self._guard.command(action, watched=self._guard.watching)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._robot, name)


class GuardedStrategy(RolloutStrategy):
    config: GuardedStrategyConfig

    def __init__(self, config: GuardedStrategyConfig) -> None:
        super().__init__(config)
        self.guard: Guard
        self._ready = self._policy_runs = self._over = False
        self._opened = ExitStack()
        self._orders: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def setup(self, ctx: RolloutContext) -> None:
        try:
            self._guard_the_robot(ctx)
        except UserError as error:
            print(f"fdjax: {error}", file=sys.stderr)
            raise SystemExit(2) from None
        self._init_engine(self._ctx)
        self._ready = True

    def run(self, ctx: RolloutContext) -> None:
        cfg = ctx.runtime.cfg
        self._timer = CycleTimer(cfg.fps, self._require_interpolator().multiplier)
        self._deadline = time.perf_counter() + (cfg.duration or math.inf)
        left = cfg.dataset.num_episodes if cfg.dataset else math.inf
        try:
            while self._goes_on():
                self._episode()
                if (left := left - 1) <= 0:
                    break
                self._between_episodes()
        finally:
            self._timer.log_run_summary()

    def teardown(self, ctx: RolloutContext) -> None:
        """An arm that is held, or on its way back, stays where it is and keeps its torque."""
        with self._opened:
            if not self._ready:
                self._teardown_hardware(ctx.hardware, return_to_initial_position=False)
                return
            self.guard.monitor.end(whole=False)
            self._end_episode()
            if self.guard.driver == "person":
                self.guard.hold("the program ends.")
            if self.guard.driver == "hold":
                self.guard.wait()
            elif ctx.runtime.cfg.return_to_initial_position:
                self._pause_policy()
                self.return_to_initial_position(self._ctx.hardware)
            if self.guard.supporting:
                log.error(
                    "fdjax leaves the torque ON, since the arm was held. Support it before you reconnect."
                )
                self._arm.keep_torque()
            self._teardown_hardware(ctx.hardware, return_to_initial_position=False)

    def _guard_the_robot(self, ctx: RolloutContext) -> None:
        config, robot, teleop = self.config, ctx.hardware.robot_wrapper, ctx.hardware.teleop
        self._recording = Recording(ctx)
        self._opened.callback(self._recording.close)
        self._arm = arm = LeRobotArm(robot.inner, robot.get_observation, robot.send_action)
        _check(config, robot.inner, arm, teleop)
        self.guard = guard = guard_of(
            config,
            "--strategy",
            arm,
            on_alarm="hold" if config.on_alarm == "hand_over" else config.on_alarm,
            auto_start=False,
            reset_policy=self._pause_policy,
            tries=config.tries,
            retry_seconds=config.retry_seconds,
            retry_speed=config.retry_speed,
            tolerance=config.tolerance,
        )
        self._opened.callback(guard.monitor.close)
        self._ctx = replace(
            ctx, hardware=replace(ctx.hardware, robot_wrapper=_GuardedRobot(robot, arm, guard))
        )
        self._leader = Leader(ctx, guard, arm) if teleop else None
        orders = {
            "success": Order("s", "Success", self._queued(partial(self._mark, True))),
            "failure": Order("f", "Failure", self._queued(partial(self._mark, False))),
            "next": Order("n", "Next", self._queued(self._next)),
            "quit": Order("q", "Quit", ctx.runtime.shutdown_event.set),
        }
        if self._leader:
            orders["hand_over"] = Order("h", "Hand over", self._queued(self._leader.advance))
        from_afar = {"hold": guard.hold, "release": guard.release, "retry": guard.retry}
        from_afar |= {name: self._queued(partial(self._next, name == "end")) for name in ("start", "end")}
        self._opened.callback(listen(guard, config, robot.inner.id or robot.name, from_afar).stop)
        self.console = self._opened.enter_context(
            Console(guard, page=config.page, port=config.page_port, orders=orders)
        )

    def _queued(self, order: Callable[[], object]) -> Callable[[], None]:
        """For the loop's own thread."""
        return partial(self._orders.put, order)

    def _mark(self, success: bool) -> None:
        self.guard.monitor.mark(success)
        self._over |= self.guard.watching and self.config.false_alarms_per_hour is None

    def _next(self, only_if_watching: bool | None = None) -> None:
        """Ends the episode or the time after it, and a hold with it."""
        if only_if_watching in (None, self.guard.watching):
            self._over = self._over or self.guard.watching or self._is_home
            self.guard.end_episode()
            self.guard.release()

    def _goes_on(self) -> bool:
        return not self._ctx.runtime.shutdown_event.is_set() and time.perf_counter() < self._deadline

    def _episode(self) -> None:
        guard, tries, driven = self.guard, 0, 0.0
        self._pause_policy()
        guard.start_episode()
        self._over = self._is_home = False
        while self._goes_on() and not self._over and driven < (self.config.episode_seconds or math.inf):
            began = time.perf_counter()
            self._step()
            driven = (driven + (time.perf_counter() - began) * (guard.driver == "policy")) * (
                guard.retries == tries
            )
            tries = guard.retries
        if self._ctx.runtime.shutdown_event.is_set() and not self._over:
            guard.monitor.end(whole=False)
        self._end_episode()

    def _end_episode(self) -> None:
        self.guard.end_episode()
        if self.guard.driver == "hold":
            self.guard.wait()
        self._pause_policy()
        self._recording.save()

    def _between_episodes(self) -> None:
        """The next episode never begins in a hold."""
        self._over, due = False, math.inf
        if self._goes_on() and self.guard.driver != "policy":
            log.warning("fdjax: the episode is over. Press n to send the arm home.")
        while self._goes_on() and not (
            self._is_home and self.guard.driver == "policy" and (self._over or time.perf_counter() >= due)
        ):
            if not self._is_home and self.guard.driver == "policy":
                if self._ctx.runtime.cfg.return_to_initial_position:
                    self.return_to_initial_position(self._ctx.hardware)
                self._is_home = self.guard.driver == "policy"
                due = time.perf_counter() + (
                    math.inf if self.config.reset_seconds is None else self.config.reset_seconds
                )
                log.warning("fdjax: reset the scene. Press n to start the next episode.")
                self._timer.restart()
            self._step()

    def _step(self) -> None:
        guard, timer, interpolator = self.guard, self._timer, self._require_interpolator()
        self._tick(timer, new_cycle=interpolator.needs_new_action())
        while not self._orders.empty():
            self._orders.get()()
        if self._over:
            timer.wait()
            return
        with timer.section("observe"):
            observation = self._arm.observe(guard)
        if self._leader:
            self._leader.keep_up(align=self.config.on_alarm == "hand_over")
        if guard.driver == "policy" and guard.watching:
            if not self._policy_step(observation):
                return
        else:
            self._pause_policy()
            if self._leader and guard.driver == "person":
                self._leader.drive(observation)
            else:
                guard.wait()
            if guard.watching:
                self._recording.add(observation, self._arm.sent, guard.driver)
        timer.wait()

    def _policy_step(self, observation: Observation) -> bool:
        """False while the policy is being compiled, which has taken this tick's time."""
        ctx, engine, interpolator = self._ctx, self._require_engine(), self._require_interpolator()
        if not self._policy_runs:
            self.reset_control_state()
            self._timer.restart()
            engine.resume()
            self._policy_runs = True
        processed = self._process_observation_and_notify(ctx.processors, observation)
        if self._handle_warmup(ctx.runtime.cfg.use_torch_compile, self._timer):
            return False
        step = send_next_action(processed, observation, ctx, interpolator, self._timer)
        self._log_telemetry(processed, step, ctx.runtime)
        if step is not None:
            self._recording.add(observation, self._arm.sent, self.guard.driver)
        engine.pump_query(processed)
        return True

    def _pause_policy(self) -> None:
        """It is reset when it next drives."""
        if self._policy_runs:
            self._require_engine().pause()
        self._policy_runs = False


def _check(config: GuardedStrategyConfig, robot: object, arm: LeRobotArm, teleop: object) -> None:
    if hasattr(robot, "guard"):
        raise UserError("This strategy is the guard. Give it the plain robot, such as so101_follower.")
    if config.on_alarm not in _REACTIONS:
        raise UserError(f"--strategy.on_alarm is {config.on_alarm!r}. Choose among {', '.join(_REACTIONS)}.")
    if config.on_alarm == "hand_over" and teleop is None:
        raise UserError("A hand-over needs a leader arm. Give --teleop.type and its port.")
    if config.on_alarm == "retry" and any(name.endswith(".vel") for name in arm.joints):
        raise UserError("A mobile base cannot retrace its path. Choose hold or hand_over.")
    if config.episode_seconds is not None and not config.episode_seconds > 0:
        raise UserError(f"--strategy.episode_seconds is {config.episode_seconds}. Give a positive number.")
