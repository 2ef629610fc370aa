"""One picture with a few frames from each camera of a few episodes."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin

from fdjax.data.episodes import Episode
from fdjax.errors import EpisodeError, UserError
from fdjax.runtime.score.robot import short_name
from fdjax.storage.files import atomic

_MAX_STRIPS, _FRAMES = 24, 6
_WIDTH, _HEIGHT, _CAPTION = 192, 144, 18
_MARK = ("Software", "fdjax")


def check_sheet_path(path: Path, dataset: str) -> None:
    if path.suffix.lower() != ".png":
        raise UserError(f"The contact sheet is a PNG. Give it a name such as {path.stem or 'sheet'}.png.")
    if path.resolve().is_relative_to(dataset):
        raise UserError(f"{path} is inside the dataset, which fdjax leaves as it is. Give another place.")
    with suppress(OSError), Image.open(path) as existing:
        if _MARK in existing.info.items():
            return
    if path.exists() and path.stat().st_size:
        raise UserError(f"{path} exists and is not a contact sheet of fdjax. Give another name.")


def write_contact_sheet(path: Path, episodes: Sequence[tuple[Episode, Sequence[str]]]) -> None:
    """A strip for each camera of evenly spread episodes. One that cannot be read shows why."""
    most = max((len(cameras) for _, cameras in episodes), default=0)
    if not most:
        raise UserError("There is no camera to show on a contact sheet. Inspect without one.")
    count = min(max(_MAX_STRIPS // most, 1), len(episodes))
    spread = [episodes[place] for place in np.linspace(0, len(episodes) - 1, count).round().astype(int)]
    strips = [_strip(episode, camera) for episode, cameras in spread for camera in cameras]
    details = PngImagePlugin.PngInfo()
    details.add_text(*_MARK)
    with atomic(path) as partial:
        Image.fromarray(np.vstack([np.asarray(strip) for strip in strips])).save(
            partial, "PNG", pnginfo=details
        )


def _strip(episode: Episode, camera: str) -> Image.Image:
    strip = Image.new("RGB", (_FRAMES * _WIDTH, _CAPTION + _HEIGHT), "white")
    draw, meta = ImageDraw.Draw(strip), episode.meta
    task = " ".join(meta.task.split())[:100]
    draw.text(
        (2, 3),
        f"{episode.dataset.name}   episode {meta.index}   {short_name(camera)}   {task}",
        "black",
        font_size=12,
    )
    rows = np.unique(np.linspace(0, meta.length - 1, _FRAMES).round().astype(int)).tolist()
    try:
        for place, (row, frame) in enumerate(zip(rows, episode.images(camera, rows), strict=True)):
            strip.paste(
                ImageOps.contain(Image.fromarray(frame), (_WIDTH - 2, _HEIGHT)), (place * _WIDTH, _CAPTION)
            )
            draw.text(
                (place * _WIDTH + 3, _CAPTION + 2), str(row), "white", stroke_width=1, stroke_fill="black"
            )
    except EpisodeError as error:
        draw.text((2, _CAPTION + 20), textwrap.fill(str(error), 150), "red", font_size=14)
    return strip
