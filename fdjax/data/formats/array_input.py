"""Checking the episodes that `Dataset.from_arrays` is given, before any work is done on them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped
from pydantic import ValidationError

from fdjax.config.data import DataSettings
from fdjax.config.loading import describe
from fdjax.data.formats.arrays import ArrayEpisode, Arrays, to_numpy
from fdjax.data.formats.frames import pixel_fault
from fdjax.data.formats.protocol import DatasetInfo, EpisodeMeta, Feature
from fdjax.data.spreadsheets import cell_text, outcome
from fdjax.errors import UserError
from fdjax.runtime.score.robot import short_name

ACTION, STATE = DataSettings().action_column, DataSettings().state_column

_KEYS = ("images", "states", "actions", "features", "task", "success", "metadata")
_CAMERA = "observation.images."


def checked_arrays(
    episodes: Iterable[Mapping[str, Any]],
    fps: float,
    joint_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    name: str,
) -> Arrays:
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise UserError("from_arrays takes a list with a dictionary for each episode. Put them in a list.")
    held: list[ArrayEpisode] = []
    features: dict[str, Feature] = {}
    for index, given in enumerate(episodes):
        where = f"Episode {index} of {name}"
        episode, found = _episode(given, index, where)
        features = features or found
        if found != features:
            raise UserError(
                f"{where} has {_listing(found)} at each step, but episode 0 has {_listing(features)}. Give "
                "every episode the same cameras, joints and features."
            )
        held.append(episode)
    if not held:
        raise UserError(f"{name} has no episode. Give at least one.")
    if action_names is None and features[ACTION].shape == features[STATE].shape:
        action_names = joint_names
    for column, names, option in (
        (STATE, joint_names, "joint_names"),
        (ACTION, action_names, "action_names"),
    ):
        if names is not None:
            if isinstance(names, str) or len(names) != features[column].width:
                raise UserError(f"{option} must list {features[column].width} names, one for each value.")
            features[column].names = list(names)
    try:
        return Arrays(name, name, DatasetInfo(fps=fps, features=features), held)
    except ValidationError as error:
        raise UserError(f"{name}: {describe(error)}. Give the frames per second.") from None


def _episode(given: object, index: int, where: str) -> tuple[ArrayEpisode, dict[str, Feature]]:
    if not isinstance(given, Mapping):
        raise UserError(f"{where} is a {type(given).__name__}. Give a dictionary of images, states, actions.")
    if unknown := [key for key in given if key not in _KEYS]:
        raise UserError(f"{where} has the unknown key {unknown[0]!r}. Use {', '.join(_KEYS)}.")
    if missing := [key for key in ("states", "actions") if given.get(key) is None]:
        raise UserError(f"{where} has no {missing[0]}. Give an array with a row for each step.")
    images, vectors, fields = (_named(given, key, where) for key in ("images", "features", "metadata"))
    if not images and not vectors:
        raise UserError(f"{where} has neither images nor features. Give a camera's frames.")
    cameras = {_CAMERA + short_name(name): frames for name, frames in images.items()}
    if len({ACTION, STATE, "frame_index", *cameras, *vectors}) < 3 + len(images) + len(vectors):
        raise UserError(f"{where} has a camera or features under a name that is taken. Rename them.")
    arrays = {
        STATE: _numbers(given["states"], f"{where}: states", (2,), "(steps, joints)"),
        ACTION: _numbers(given["actions"], f"{where}: actions", (2,), "(steps, values)"),
    } | {
        name: _numbers(values, f"{where}: {name}", (2, 3, 4), "a vector, tokens or a map for each step")
        for name, values in vectors.items()
    }
    lengths = {"states": len(arrays[STATE]), "actions": len(arrays[ACTION])}
    lengths |= {f"features[{name!r}]": len(arrays[name]) for name in vectors}
    for name, frames in images.items():
        lengths[f"images[{name!r}]"] = _frame_count(frames, f"{where}, camera {name}")
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise UserError(f"{where} differs in its number of steps: {counts}. Give one of each per step.")
    if not isinstance(task := "" if given.get("task") is None else given["task"], str):
        raise UserError(f"{where}: task is a {type(task).__name__}. Give one text for the episode.")
    if given.get("success") is not None:
        fields["success"] = outcome(cell_text(given["success"]), "success", where)
    features = {name: Feature(dtype="float32", shape=array.shape[1:]) for name, array in arrays.items()}
    columns = {STATE: given["states"], ACTION: given["actions"], **vectors}
    return (
        ArrayEpisode(EpisodeMeta(index, lengths["states"], task, fields=fields), columns, cameras),
        features | {key: Feature(dtype="image") for key in cameras},
    )


def _named(given: Mapping[str, Any], key: str, where: str) -> dict[str, Any]:
    values = {} if given.get(key) is None else given[key]
    if not isinstance(values, Mapping) or not all(isinstance(name, str) and name for name in values):
        example = ", such as {'wrist': frames}" if key == "images" else ""
        raise UserError(f"{where}: {key} has no names. Give a dictionary{example}.")
    return dict(values)


def _array(values: object, what: str) -> Shaped[np.ndarray, "..."]:
    try:
        array = to_numpy(values)
        if array.dtype.kind in "fiub":
            return array
    except (ValueError, TypeError, RuntimeError):
        pass
    raise UserError(f"{what} is not an array of numbers. Give numbers of the same shape at each step.")


def _numbers(values: object, what: str, ranks: Sequence[int], expected: str) -> Shaped[np.ndarray, "..."]:
    array = _array(values, what)
    if not array.size:
        raise UserError(f"{what} is empty. Leave the episode out.")
    if array.ndim not in ranks:
        raise UserError(f"{what} has shape {array.shape}, not {expected}. Reshape it.")
    with np.errstate(over="ignore"):
        finite = np.isfinite(array.astype(np.float32, copy=False)).reshape(len(array), -1).all(axis=1)
    if not finite.all():
        raise UserError(
            f"{what} is not finite at step {finite.argmin()}. Repair it, or leave the episode out."
        )
    return array


def _frame_count(frames: Any, where: str) -> int:
    """The frames of an array are all alike, so only its first is looked at."""
    listed = isinstance(frames, list | tuple)
    if not listed and len(shape := tuple(getattr(frames, "shape", ()))) != 4:
        found = f"have shape {shape}" if shape else f"are a {type(frames).__name__}"
        raise UserError(f"{where}: the frames {found}. Give (steps, height, width, 3), or a list of images.")
    for frame in frames if listed else frames[:1]:
        if fault := pixel_fault(_array(frame, f"{where}: a frame")):
            raise UserError(f"{where}: {fault}.")
    return len(frames)


def _listing(features: Mapping[str, Feature]) -> str:
    names = {STATE: "states", ACTION: "actions"}
    return ", ".join(
        f"camera {short_name(key)}" if feature.is_camera else f"{names.get(key, key)} {list(feature.shape)}"
        for key, feature in features.items()
    )
