"""`score`: a row of a parquet file for every scored frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fdjax.config.loading import Overrides
from fdjax.data.selection import Episodes
from fdjax.errors import UserError
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.files import atomic
from fdjax.pipeline.run import open_run
from fdjax.pipeline.scorer import Scorer
from fdjax.runtime.conformal import Threshold

_MARK = b"fdjax.scores"
_COLUMNS = {
    "episode_index": pa.int64(),
    "frame_index": pa.int64(),
    "score": pa.float64(),
    "channel": pa.string(),
}
_CALIBRATED_COLUMNS = {"threshold": pa.float64(), "alarm": pa.bool_()}


@dataclass(frozen=True)
class EpisodeScore:
    episode_index: int
    peak: float
    alarm_frame: int | None
    """The first frame with an alarm."""
    channel: str
    """The one that raised that alarm, or else the peak."""


@dataclass(frozen=True)
class Scores:
    path: Path
    calibrated: bool
    episodes: tuple[EpisodeScore, ...]
    unscored: tuple[Unscored, ...]


def score(
    run: str | Path,
    dataset: str | Path,
    out: str | Path,
    *,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
) -> Scores:
    """Write the scores to `out`. An episode that cannot be scored gets one row, with NaN and an alarm."""
    scorer, path = Scorer(open_run(run, overrides)), Path(out)
    chosen = scorer.select(dataset, episodes)
    _check_replaceable(path, chosen[0].dataset.root)
    calibration = scorer.calibration(chosen)
    schema = pa.schema(_COLUMNS | (_CALIBRATED_COLUMNS if calibration else {}), metadata={_MARK: b"1"})
    summaries, unscored = [], []
    with atomic(path) as partial, pq.ParquetWriter(partial, schema) as writer:
        for episode, result in zip(chosen, scorer.score_all(chosen), strict=True):
            threshold = calibration.threshold(episode.meta.task) if calibration else None
            if isinstance(result, Unscored):
                unscored.append(result)
                curve = Curve(
                    result.episode_index, "", 0, np.zeros(1, int), np.full(1, np.nan), ("unscored",)
                )
            else:
                curve = result.curve
                summaries.append(_summary(curve, threshold))
            writer.write_table(pa.table(_rows(curve, threshold), schema))
    return Scores(path, calibration is not None, tuple(summaries), tuple(unscored))


def check_outside(path: Path, dataset: Path) -> None:
    if path.resolve().is_relative_to(dataset.resolve()):
        raise UserError(
            f"{path} is inside the dataset, which fdjax leaves as it is. Give --out another place."
        )


def _check_replaceable(path: Path, dataset: Path) -> None:
    check_outside(path, dataset)
    if path.suffix != ".parquet":
        raise UserError(
            f"Scores are written as parquet. Give --out a name such as {path.stem or 'scores'}.parquet."
        )
    try:
        ours = not path.exists() or _MARK in (pq.read_schema(path).metadata or {})
    except (pa.ArrowException, OSError):
        ours = path.is_file() and not path.stat().st_size
    if not ours:
        raise UserError(f"{path} exists and is not a scores file of fdjax. Give --out another name.")


def _rows(curve: Curve, threshold: Threshold | None) -> dict[str, object]:
    rows = {
        "episode_index": np.full(len(curve.frames), curve.episode_index),
        "frame_index": curve.frames,
        "score": curve.scores,
        "channel": curve.channels,
    }
    if threshold is None:
        return rows
    return rows | {"threshold": threshold.levels(len(curve.frames)), "alarm": threshold.alarms(curve.scores)}


def _summary(curve: Curve, threshold: Threshold | None) -> EpisodeScore:
    alarms = np.flatnonzero(threshold.alarms(curve.scores) if threshold else False)
    step = int(alarms[0] if len(alarms) else curve.scores.argmax())
    frame = int(curve.frames[step]) if len(alarms) else None
    return EpisodeScore(curve.episode_index, curve.peak, frame, curve.channels[step])
