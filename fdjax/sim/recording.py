"""One rollout of any policy in any environment, and its place in a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped

from fdjax.data.formats.video import Image
from fdjax.data.labels import Label
from fdjax.data.writing.lerobot import DatasetWriter
from fdjax.errors import UserError
from fdjax.sim.choices import Perturbation
from fdjax.sim.protocol import Environment, Observation, Policy

CAMERA_PREFIX = "observation.images."

_MAX_FRAMES = 10_000


@dataclass(frozen=True)
class Recording:
    seed: int
    perturbation: Perturbation | None
    instruction: str
    states: Float[np.ndarray, "frame joint"]
    actions: Float[np.ndarray, "frame action"]
    videos: dict[str, list[Image]]
    columns: dict[str, Shaped[np.ndarray, "frame ..."]]
    label: Label

    def add_to(self, writer: DatasetWriter, task: str, handover_frame: int = 0) -> None:
        """`task` is the unperturbed instruction, so that siblings count as one task."""
        fields: dict[str, int | str] = {
            "family": f"seed-{self.seed}",
            "perturbation": self.perturbation or "",
            "instruction": self.instruction,
            "handover_frame": handover_frame,
        }
        writer.add(task, self.states, self.actions, self.videos, self.label, self.columns, fields)


def episode_seed(seeds: np.random.SeedSequence) -> int:
    """The next of `seeds`' children, in the 32 bits that every library accepts."""
    return int(seeds.spawn(1)[0].generate_state(1)[0])


def roll_out(
    environment: Environment,
    policy: Policy,
    seed: int,
    perturbation: Perturbation | None = None,
    cameras: Sequence[str] | None = None,
) -> Recording:
    """Everything is copied as it comes, since policies and environments often reuse their arrays."""
    if policy.fps != environment.fps:
        raise UserError(
            f"The policy drives at {policy.fps} frames a second, but the environment runs at "
            f"{environment.fps}. Give them the same fps."
        )
    first = environment.reset(
        seed, visual=perturbation in ("visual", "joint"), language=perturbation in ("language", "joint")
    )
    policy.reset(seed)
    instruction = first.instruction
    videos: dict[str, list[Image]] = {name: [] for name in (first.images if cameras is None else cameras)}
    states: list[Float[np.ndarray, "joint"]] = []
    actions, features = [], []
    observation: Observation | None = first
    while observation is not None:
        if len(states) == _MAX_FRAMES:
            raise UserError(f"An episode ran past {_MAX_FRAMES} frames. Have step return None to end it.")
        states.append(_vector(observation.joints, "The environment's joints", len(environment.joint_names)))
        for name, video in videos.items():
            video.append(_picture(observation.images, name))
        decision = policy.act(observation)
        actions.append(_vector(decision.action, "The policy's action", len(environment.action_names)))
        features.append({name: _vector(v, f"The policy's {name}") for name, v in decision.features.items()})
        observation = environment.step(actions[-1].copy())
    outcome = environment.outcome()
    _check_label(outcome.label, len(states))
    columns = _columns(features, outcome.columns)
    keyed = {CAMERA_PREFIX + name: video for name, video in videos.items()}
    return Recording(
        seed, perturbation, instruction, np.array(states), np.array(actions), keyed, columns, outcome.label
    )


def _vector(values: np.ndarray, what: str, size: int | None = None) -> Float[np.ndarray, "value"]:
    vector = np.asarray(values).astype(np.float32)
    if vector.shape != (size or vector.size,):
        raise UserError(
            f"{what} has shape {vector.shape}. Give one vector of {size or 'any count of'} numbers."
        )
    if not np.isfinite(vector).all():
        raise UserError(f"{what} holds a number that is not finite. Find its cause, and record again.")
    return vector


def _picture(images: Mapping[str, Image], name: str) -> Image:
    if name not in images:
        raise UserError(f"The environment has no camera {name!r}. It has: {', '.join(images) or 'none'}.")
    picture = np.asarray(images[name]).copy()
    if (
        picture.dtype != np.uint8
        or picture.shape[2:] != (3,)
        or any(n % 2 or n < 64 for n in picture.shape[:2])
    ):
        raise UserError(
            f"The camera {name} gives {picture.dtype} of shape {picture.shape}. Give uint8 of shape (height, "
            "width, 3), with even sides of 64 or more."
        )
    return picture


def _check_label(label: Label, frames: int) -> None:
    if label.onset_frame is not None and (label.success or not 0 <= label.onset_frame < frames):
        raise UserError(
            f"The environment gave {label}. Give an onset only to a failure, from 0 to {frames - 1}."
        )
    # They go into labels.csv, where a spreadsheet would run anything else as a formula.
    if not all(text[0].isalnum() for text in (label.category, label.mode) if text):
        raise UserError(
            f"The environment gave {label}. Begin its category and mode with a letter or a digit."
        )


def _columns(
    features: list[dict[str, np.ndarray]], known: Mapping[str, np.ndarray]
) -> dict[str, Shaped[np.ndarray, "frame ..."]]:
    if len({frozenset((name, len(vector)) for name, vector in frame.items()) for frame in features}) > 1:
        raise UserError("The policy's features differ in name or size between frames. Give the same at each.")
    columns = {name: np.array([frame[name] for frame in features]) for name in features[0]}
    for name, values in known.items():
        if name in columns or np.ndim(values) not in (1, 2) or len(values) != len(features):
            raise UserError(
                f"The environment's column {name} needs a name of its own, and a number or a vector for each "
                f"of the episode's {len(features)} actions."
            )
        columns[name] = np.array(values)
    return columns
