"""`sim policy`: the simulator's policy, taught by the one loop."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fdjax.config.training import TrainSettings
from fdjax.errors import UserError
from fdjax.nn.weights import initialised, tensors_of
from fdjax.runs.tensor_files import write_tensors
from fdjax.sim.checks import check_range
from fdjax.sim.choices import POLICY_DEMOS, POLICY_STEPS
from fdjax.sim.policy.demonstrations import ExpertEpisode, teach
from fdjax.sim.policy.learned import WEIGHTS_FILE, LearnedPolicy, build_policy
from fdjax.sim.policy.network import CHUNK, SIDE, PolicyExample, Prompt, bag_of_words, batch_loss
from fdjax.storage.files import read_text, write_text
from fdjax.training.loop import Fit, fit

_log = logging.getLogger(__name__)

_MAX_DEMOS = 1000
_HELD_OUT = 2
_BATCH = 64
_MEASURED = 2048
_MOTION_NOISE = 0.5


def train_policy(
    out: str | Path, *, demos: int = POLICY_DEMOS, steps: int = POLICY_STEPS, seed: int = 0
) -> LearnedPolicy:
    """Train one policy for all tasks into the folder `out`, or resume the same training there.

    `demos` demonstrations of each task are simulated for it, and kept in memory.
    """
    check_range("demos", demos, 1, _MAX_DEMOS)
    check_range("steps", steps, 1)
    check_range("seed", seed, 0)
    folder = Path(out)
    _claim(folder, f"--demos {demos} --steps {steps} --seed {seed}")
    if not (folder / WEIGHTS_FILE).is_file():
        tasks = teach(_HELD_OUT + demos, LearnedPolicy.fps, SIDE, seed)
        held_out = [episode for episodes in tasks for episode in episodes[:_HELD_OUT]]
        trained = [episode for episodes in tasks for episode in episodes[_HELD_OUT:]]
        policy = initialised(build_policy, seed)
        policy.measure(next(_Examples(trained, _MEASURED, seed)(0, 1)))
        stage = Fit(
            "policy",
            TrainSettings(steps=steps, batch=_BATCH, learning_rate=2e-3),
            seed,
            _Examples(trained, _BATCH, seed),
            _Examples(held_out, _BATCH, seed),
            folder / "checkpoints",
            folder / "logs",
        )
        _log.info("The policy's held-out loss is %.4g.", fit(policy, batch_loss, stage))
        write_tensors(folder / WEIGHTS_FILE, tensors_of(policy))
    return LearnedPolicy(folder)


def _claim(folder: Path, options: str) -> None:
    record = folder / "options.txt"
    if record.is_file():
        if (stored := read_text(record).strip()) != options:
            raise UserError(f"{folder} holds a policy made with {stored}. Give those, or another folder.")
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Remove it, or choose another.")
    else:
        write_text(record, options + "\n")


class _Examples:
    """Frames of the episodes, drawn at random. Batch k is a function of the seed and k alone."""

    def __init__(self, episodes: Sequence[ExpertEpisode], size: int, seed: int) -> None:
        self._pictures, self._size, self._seed = [episode.pictures for episode in episodes], size, seed
        self._words = np.array([bag_of_words(episode.instruction) for episode in episodes])
        self._joints = np.array([episode.joints for episode in episodes])
        self._actions = np.array([episode.actions for episode in episodes])
        self._whereabouts = np.array([episode.whereabouts for episode in episodes])

    def __call__(self, start: int, stop: int) -> Iterator[PolicyExample]:
        return (self._batch(np.random.default_rng([self._seed, step])) for step in range(start, stop))

    def _batch(self, rng: np.random.Generator) -> PolicyExample:
        count, length = self._joints.shape[:2]
        episode, frame = rng.integers(count, size=self._size), rng.integers(length, size=self._size)
        pictures = np.array([self._pictures[i][k] for i, k in zip(episode, frame, strict=True)])
        joints = self._joints[episode, frame]
        motion = joints - self._joints[episode, np.maximum(frame - 1, 0)]
        # Without noise on its motion, a policy learns to carry on as it was going rather than to look.
        motion += _MOTION_NOISE * rng.standard_normal(joints.shape, np.float32)
        ahead = np.minimum(frame[:, None] + np.arange(CHUNK), length - 1)
        return PolicyExample(
            Prompt(pictures, joints, motion, self._words[episode]),
            self._actions[episode[:, None], ahead] - joints[:, None],
            self._whereabouts[episode, frame],
        )
