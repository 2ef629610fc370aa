"""Any LeRobot robot whose commands are positions, as an `Arm`."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lerobot.robots import Robot
from lerobot.robots.so_follower import SOFollower

from ..errors import UserError
from ..live.guard import Guard
from ..recovery.way_back import Pose

Observation = dict[str, Any]


class LeRobotArm:
    """A mobile base's velocities pass through, and are 0 in a hold."""

    def __init__(self, robot: Robot, read: Callable[[], Observation], send: Callable[[Pose], Pose]) -> None:
        self.joints = list(robot.action_features)
        self.cameras = [name for name, kind in robot.observation_features.items() if isinstance(kind, tuple)]
        self.sensors = [name for name in robot.observation_features if name not in self.cameras]
        if odd := [
            name for name in self.joints if not name.endswith((".pos", ".vel")) or name not in self.sensors
        ]:
            raise UserError(
                f"{robot.name} takes {odd[0]}, which is no measured position, so it cannot be held."
            )
        self.sent: Pose = {}
        """The last command as it went out."""
        self._read, self._send = read, send
        self._observation: Observation = {}
        sides = {f"{side}_": getattr(robot, f"{side}_arm", None) for side in ("left", "right")}
        self._parts: dict[str, Any] = sides if all(sides.values()) else {"": robot}
        # Their buses answer while a camera is dead, and take a target unclipped.
        self._has_buses = all(isinstance(part, SOFollower) for part in self._parts.values())

    def observe(self, guard: Guard | None) -> Observation:
        """Shows it to the `guard`. Once there has been one, a failure gives the last frames."""
        try:
            self._observation = self._read()
        except Exception as error:
            # Before the first observation nothing has moved. After it, a teardown would cut the torque.
            if not self._observation:
                raise
            if guard:
                guard.broke(f"{error!r}. Check the cables.")
            with suppress(Exception):  # Each bus fails with types of its own.
                return self._observation | self.measure()
            return dict(self._observation)
        if guard:
            frames, pose, state = (
                {name: self._observation.get(name, math.nan) for name in names}
                for names in (self.cameras, self.joints, self.sensors)
            )
            guard.see(frames, pose, state)
        return dict(self._observation)

    def forget(self) -> None:
        self._observation = {}

    def measure(self) -> Pose:
        if not self._has_buses:
            return {name: value for name, value in self._read().items() if name in self.joints}
        return {
            f"{prefix}{motor}.pos": value
            for prefix, part in self._parts.items()
            for motor, value in part.bus.sync_read(
                "Present_Position", num_retry=part.config.num_read_retries
            ).items()
        }

    def drive(self, target: Pose) -> Pose:
        self.sent = self._send(target)
        return self.sent

    def pin(self, target: Pose) -> None:
        if not self._has_buses:
            self.drive(target)
            return
        for prefix, part in self._parts.items():
            part.bus.sync_write(
                "Goal_Position", {motor: target[f"{prefix}{motor}.pos"] for motor in part.bus.motors}
            )
        self.sent = dict(target)

    def keep_torque(self) -> None:
        """At the disconnect, where the robot has that setting."""
        for part in self._parts.values():
            part.config.disable_torque_on_disconnect = False
