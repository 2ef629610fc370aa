"""What a curated dataset says about itself: which camera is on the wrist, and which episodes succeeded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fdjax.data.formats.protocol import fetch_metadata
from fdjax.data.selection import find_camera, named_wrist
from fdjax.errors import UserError
from fdjax.storage.files import read_json
from fdjax.storage.sources import Source

CAMERA_KINDS, JUDGMENTS = "meta/camera_kinds.json", "meta/judgments.json"
ANNOTATIONS = "meta/judge_annotations.json"
WRIST = "wrist"

_MAX_JUDGMENTS_MB = 50
_ORIGINS = {
    "prompt_hash": "prompt",
    "model": "model",
    "model_id": "model",
    "model_name": "model",
    "judge_model": "model",
}
_FIELDS = ("verdict", "task_completion_visible", "overall_score")


def wrist_cameras(source: Source, cameras: Sequence[str]) -> list[str]:
    """Those that are on a wrist: by their recorded kinds, and where those are unknown by their names."""
    kinds = _camera_kinds(source, cameras)
    stated = [key for key in cameras if kinds.get(key) == WRIST and "depth" not in key.lower()]
    if stated:
        return named_wrist(stated) or stated
    return named_wrist([key for key in cameras if kinds.get(key, "unknown") == "unknown"])


def _camera_kinds(source: Source, cameras: Sequence[str]) -> dict[str | None, str]:
    if not source.stamp(CAMERA_KINDS):
        return {}
    stored = read_json(fetch_metadata(source, CAMERA_KINDS))
    try:
        return {
            find_camera(name, cameras): _word(camera["kind"]) or "unknown"
            for name, camera in stored["cameras"].items()
        }
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{CAMERA_KINDS} of {source} does not give cameras.<name>.kind. Repair it.") from None


@dataclass(frozen=True)
class Judgments:
    """A model's opinion of each episode, which it may have given more than once."""

    by_episode: Mapping[int, Sequence[Mapping[str, Any]]]

    def objection(self, episode_index: int, min_score: float = 0) -> str | None:
        """Why the episode is no sure success."""
        if episode_index not in self.by_episode:
            return "it has no judgment"
        for fields in self.by_episode[episode_index]:
            for name, wanted in (("verdict", "keep"), ("task_completion_visible", "yes")):
                if _word(fields.get(name)) != wanted:
                    return f"its judgment's {name} is {_word(fields.get(name)) or 'blank'}"
            score = _word(fields.get("overall_score"))
            if min_score and not score.replace(".", "", 1).isdecimal():
                return "its judgment has no overall_score"
            if min_score and float(score) < min_score:
                return "its judgment's overall_score is below data.min_judged_score"
        return None


def read_judgments(source: Source) -> Judgments | None:
    """None if the dataset has no such file."""
    if not source.stamp(JUDGMENTS):
        return None
    found: dict[int, list[dict[str, Any]]] = {}
    judged = list(_judged(read_json(fetch_metadata(source, JUDGMENTS, _MAX_JUDGMENTS_MB)), None, {}))
    if not judged:
        raise UserError(f"{JUDGMENTS} of {source} holds no verdict. Repair it.")
    for episode, fields, _ in _current(source, judged):
        if not (index := str(episode).removesuffix(".0")).isdecimal():
            raise UserError(f"{JUDGMENTS} of {source} has a judgment without an episode_index. Repair it.")
        # The rest is prose, which a collection has no room for.
        found.setdefault(int(index), []).append({name: fields.get(name) for name in _FIELDS})
    return Judgments(found)


class _Judgment(NamedTuple):
    episode: object
    fields: dict[str, Any]
    origin: dict[str, str]
    """The prompt and the model, where it or an object around it names them, and the keys on the way to it."""


def _current(source: Source, judged: list[_Judgment]) -> list[_Judgment]:
    """Without those of superseded prompts and models, which stay in the file."""
    stored = (
        read_json(fetch_metadata(source, ANNOTATIONS, _MAX_JUDGMENTS_MB)) if source.stamp(ANNOTATIONS) else {}
    )
    for name, current in _origin(stored, deep=True).items():
        keyed = any(current in each.origin.get("keys", "") for each in judged)
        judged = [
            each
            for each in judged
            if (
                each.origin[name] == current
                if name in each.origin
                else not keyed or current in each.origin["keys"]
            )
        ]
    return judged


def _origin(node: object, deep: bool = False) -> dict[str, str]:
    if not isinstance(node, dict):
        return {}
    inner = {name: value for item in node.values() if deep for name, value in _origin(item).items()}
    return inner | {_ORIGINS[key]: node[key] for key in _ORIGINS if isinstance(node.get(key), str)}


def _judged(node: object, episode: object, origin: dict[str, str]) -> Iterator[_Judgment]:
    """Each object with a verdict, and the nearest episode id on the way to it: a field, or a key."""
    if isinstance(node, list):
        for item in node:
            yield from _judged(item, episode, origin)
    elif isinstance(node, dict):
        episode, origin = (
            node.get("episode_index", node.get("episode", episode)),
            {"keys": ""} | origin | _origin(node),
        )
        if "verdict" in node:
            yield _Judgment(episode, node, origin | _origin(node, deep=True))
            return
        for key, item in node.items():
            number = key.removeprefix("episode_")
            inner = origin | {"keys": f"{origin['keys']} {key}"}
            yield from _judged(item, number if episode is None and number.isdecimal() else episode, inner)


def _word(value: object) -> str:
    return "" if value is None else str(value).strip().lower()
