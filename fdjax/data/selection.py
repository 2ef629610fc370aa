"""`--episodes` and `--camera`: which part of a dataset a command reads."""

import re
from collections.abc import Collection, Iterable, Sequence

from fdjax.errors import UserError
from fdjax.runtime.score.robot import short_name

Episodes = str | Iterable[int] | None
"""Episode ids, or text such as `3,7,20:30`; None for all."""

_WRIST = re.compile(r"wrist|hand_?eye|gripper|in_hand", re.IGNORECASE)
_HAND = re.compile(r"(?<![a-z])hand(?![a-z])", re.IGNORECASE)


def select_episodes(selection: Episodes, present: Collection[int]) -> list[int]:
    """The ids in `selection`, sorted. A range takes the ids that exist; a single id must exist."""
    if selection is None:
        return sorted(present)
    text = (
        str(selection)
        if isinstance(selection, str) or not isinstance(selection, Iterable)
        else ",".join(map(str, selection))
    )
    chosen: set[int] = set()
    for part in text.strip().strip("[]").rstrip(", ").split(","):
        match = re.fullmatch(r"\s*(?:([0-9]{1,18})|([0-9]{0,18})\s*:\s*([0-9]{0,18}))\s*", part)
        if not match:
            raise UserError(f"Cannot read {part!r} in --episodes. Write ids and ranges, such as 3,7,20:30.")
        single, start, stop = match.groups()
        if single:
            found = {int(single)} if int(single) in present else set()
        else:
            found = {
                index for index in present if index >= int(start or 0) and (not stop or index < int(stop))
            }
        if not found:
            raise UserError(
                f"--episodes {part.strip()} matches no episode (a range excludes its end). The dataset has "
                f"{len(present)} episodes, with ids from {min(present)} to {max(present)}."
            )
        chosen |= found
    return sorted(chosen)


def find_camera(name: str, cameras: Sequence[str]) -> str | None:
    """The dataset's key for a camera given by its key or by its short name."""
    if name in cameras:
        return name
    return next((key for key in cameras if short_name(key) == short_name(name)), None)


def named_wrist(cameras: Sequence[str]) -> list[str]:
    """The colour cameras whose names suggest the wrist."""
    colour = [key for key in cameras if "depth" not in key.lower()]
    return list(filter(_WRIST.search, colour)) or list(filter(_HAND.search, colour))


def default_camera(cameras: Sequence[str]) -> str:
    """The one wrist camera, or the only camera."""
    colour = [key for key in cameras if "depth" not in key.lower()]
    for candidates in (named_wrist(cameras), colour):
        if len(candidates) == 1:
            return candidates[0]
    raise UserError(
        f"Cannot tell which camera is on the wrist. The dataset has: {list_cameras(cameras)}. "
        "Choose with --camera."
    )


def list_cameras(cameras: Sequence[str]) -> str:
    return ", ".join(map(short_name, cameras)) or "no camera"
