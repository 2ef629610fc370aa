"""The leader arm's part in a hand-over."""

from lerobot.common.control_utils import teleop_smooth_move_to, teleop_supports_feedback
from lerobot.rollout import RolloutContext

from ..live.guard import Guard
from ..live.journal import log
from .arm import LeRobotArm, Observation


class Leader:
    """One with motors moves to the held arm and stays stiff there, until a person has it in hand."""

    def __init__(self, ctx: RolloutContext, guard: Guard, arm: LeRobotArm) -> None:
        self._teleop, self._processors, self._guard, self._arm = (
            ctx.hardware.teleop,
            ctx.processors,
            guard,
            arm,
        )
        self._has_motors, self._aligned = teleop_supports_feedback(self._teleop), False

    def advance(self) -> None:
        """One key holds the arm, the next takes it over, and the third holds it again."""
        if self._guard.driver == "hold" and self._aligned:
            self._processors.teleop_action_processor.reset()
            self._let_go()
            self._guard.hand_over()
        else:
            self._guard.hold("it is being handed over.")
            self._align()

    def keep_up(self, align: bool) -> None:
        """With the guard. `align` offers every held arm to the leader."""
        if self._guard.driver == "hold":
            if align and not self._aligned:
                self._align()
        elif self._aligned:
            self._let_go()

    def drive(self, observation: Observation) -> None:
        try:
            asked = self._processors.teleop_action_processor((self._teleop.get_action(), observation))
        except Exception as error:  # Each bus fails with types of its own, and a teardown would follow.
            self._guard.broke(f"the leader failed with {error!r}. Check its cables.")
        else:
            self._guard.command(self._processors.robot_action_processor((asked, observation)))

    def _align(self) -> None:
        self._guard.wait()
        self._aligned = True
        try:
            if self._has_motors:
                teleop_smooth_move_to(self._teleop, self._arm.sent)
        except Exception as error:  # As above. The arm ramps to wherever the leader is.
            log.error("fdjax could not move the leader to the arm: %r", error)
        log.warning("fdjax: take the leader in your hand, and press h to drive. Then g gives the arm back.")

    def _let_go(self) -> None:
        self._aligned = False
        try:
            if self._has_motors:
                self._teleop.disable_torque()
        except Exception as error:  # As above.
            log.error("fdjax could not free the leader: %r", error)
