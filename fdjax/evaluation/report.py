"""Writing metrics.json and report.html."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from fdjax.data.labels import Label
from fdjax.errors import UserError
from fdjax.evaluation import wording
from fdjax.evaluation.assessment import MARK, Assessment
from fdjax.evaluation.media import HEAT_LEVELS, Media, PackedMedia, pack, qualities
from fdjax.progress_bar import track
from fdjax.runtime.console.server import allowed
from fdjax.storage.files import atomic
from fdjax.storage.threads import cores, mapped

_METRICS, _REPORT = "metrics.json", "report.html"
_MARKS = {_METRICS: f'"{MARK}"', _REPORT: '<meta name="generator" content="fdjax.report">'}
_MOST_THREADS = 16
_SCRIPTS = ("elements", "media", "chart", "strips", "viewer", "story", "player", "labels", "list", "main")


class Labelling(NamedTuple):
    """What the page needs in order to keep and save labels."""

    keys: Mapping[int, str] = {}
    """Under which the browser keeps each episode's. They hold in another report of the same recording."""
    others: Mapping[int, Label] = {}
    """Of episodes that are not shown. The saved file has them too."""


_UNKNOWN = Labelling()


def check_replaceable(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    for name, mark in _MARKS.items():
        path = out / name
        if (path.exists() or path.is_symlink()) and mark.encode() not in _beginning(path):
            raise UserError(
                f"{path} exists and fdjax did not write it. Move it, or give --out another folder."
            )


def write_report(
    out: Path,
    assessment: Assessment,
    media_of: Callable[[int], Media],
    views: Sequence[str],
    rate: float,
    labelling: Labelling = _UNKNOWN,
) -> tuple[Path, Path]:
    """The paths of the metrics and the page. `media_of` an episode is asked for once, and not kept."""
    metrics = assessment.metrics
    style, script = (
        _asset("report.css"),
        "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)]),
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string(_asset("report.html")).generate(
        metrics=metrics,
        wording=wording,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {allowed(style)}; script-src {allowed(script)}; "
        "media-src blob:; base-uri 'none'; form-action 'none'",
        index={
            "episodes": metrics["episodes"],
            "outcomes": wording.OUTCOMES,
            "views": views,
            "rate": rate,
            "dataset": metrics["dataset"],
            "labelKeys": labelling.keys,
            "otherLabels": {index: asdict(label) for index, label in labelling.others.items()},
            "heatLevels": HEAT_LEVELS,
        },
        packed_media=_packed_media(assessment, media_of, len(views), rate),
    )
    with atomic(out / _METRICS) as metrics_file, atomic(out / _REPORT) as report_file:
        metrics_file.write_text(json.dumps(metrics, indent=1, allow_nan=False) + "\n", encoding="utf-8")
        # A folder's name need not be valid Unicode.
        with report_file.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(page)
        check_replaceable(out)
    return out / _METRICS, out / _REPORT


def _packed_media(
    assessment: Assessment, media_of: Callable[[int], Media], views: int, rate: float
) -> Iterator[PackedMedia]:
    rows = assessment.metrics["episodes"]
    curves = [assessment.curves[row["episode_index"]] for row in rows if row["outcome"] != "unscored"]
    planned = qualities([len(curve.scores) * views for curve in curves])
    jobs = (
        (curve, assessment.thresholds.get(curve.task), media_of(curve.episode_index), rate, quality)
        for curve, quality in zip(curves, planned, strict=True)
    )
    packed = mapped(lambda job: pack(*job), jobs, min(cores(), _MOST_THREADS))
    yield from track(packed, "Writing the report", len(curves))


def _beginning(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(256)


def _asset(name: str) -> str:
    return (files("fdjax.evaluation") / "page" / name).read_text(encoding="utf-8")
