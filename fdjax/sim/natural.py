"""The natural suite: a learned policy's own successes and failures, in the numbers asked for."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import get_args

import numpy as np

from fdjax.data.writing.lerobot import DatasetWriter
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.sim.choices import Perturbation
from fdjax.sim.environment import Simulation
from fdjax.sim.protocol import Decision, Observation, Policy
from fdjax.sim.recording import CAMERA_PREFIX, Recording, episode_seed, roll_out
from fdjax.sim.suites import Order

_EXPERT_SHARE = (0.1, 0.6)
_MAX_WASTED_DRAWS = 200


class _Handover:
    """The expert begins, and the policy takes over. It watches throughout, so every frame has features."""

    def __init__(self, simulation: Simulation, policy: Policy) -> None:
        self._simulation, self._policy, self.fps = simulation, policy, policy.fps

    def reset(self, seed: int) -> None:
        self._policy.reset(seed)
        self.frame = round(np.random.default_rng([seed, 1]).uniform(*_EXPERT_SHARE) * self._simulation.frames)
        self._done = 0

    def act(self, observation: Observation) -> Decision:
        decision = self._policy.act(observation)
        self._done += 1
        return (
            decision
            if self._done > self.frame
            else replace(decision, action=self._simulation.expert_action())
        )


def record(
    writer: DatasetWriter, order: Order, policy: Policy, perturbation: Perturbation | None, handover: float
) -> None:
    """Successes and failures are handed over equally often, so a hand-over says nothing of the end."""
    handed = {True: round(handover * order.successes), False: round(handover * order.failures)}
    alone = {True: order.successes - handed[True], False: order.failures - handed[False]}
    branch = (None, *get_args(Perturbation)).index(perturbation)
    with Simulation(order.task, fps=order.fps, size=order.size) as simulation:

        def draws(driver: Policy, seeds: np.random.SeedSequence) -> Iterator[Recording]:
            while True:
                yield roll_out(simulation, driver, episode_seed(seeds), perturbation, cameras=())

        def add(recording: Recording, handover_frame: int) -> None:
            """Most draws are thrown away, so only those that are kept get their video."""
            videos = {CAMERA_PREFIX + camera: simulation.pictures(camera) for camera in order.cameras}
            replace(recording, videos=videos).add_to(writer, simulation.task, handover_frame)

        for recording in _kept(draws(policy, order.seeds(branch, 0)), alone, f"Rolling out {order.task}"):
            add(recording, 0)
        relay = _Handover(simulation, policy)
        for recording in _kept(draws(relay, order.seeds(branch, 1)), handed, f"Handing over {order.task}"):
            add(recording, relay.frame)


def _kept(draws: Iterator[Recording], wanted: dict[bool, int], description: str) -> Iterator[Recording]:
    """The first draws of each outcome, up to the number `wanted` of it."""
    left = dict(wanted)
    for _ in track(range(sum(wanted.values())), description):
        recording = next(
            (draw for draw in islice(draws, _MAX_WASTED_DRAWS) if left[draw.label.success]), None
        )
        if recording is None:
            lacking, fix = ("success", "more") if left[True] else ("failure", "fewer")
            raise UserError(
                f"{_MAX_WASTED_DRAWS} rollouts in a row gave no {lacking}. Ask for none, or train the policy "
                f"on {fix} demonstrations."
            )
        left[recording.label.success] -= 1
        yield recording
