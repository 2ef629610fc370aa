"""`score`: a row of a parquet file for every scored frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fdjax.cluster import hosts
from fdjax.cluster.job import job
from fdjax.config.loading import Overrides
from fdjax.config.training import Launch
from fdjax.data.dataset import DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.selection import Episodes
from fdjax.data.writing.lerobot_scores import FrameValues, LeRobotScores
from fdjax.errors import UserError
from fdjax.evaluation.curves import Unscored
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runtime.plugins import Plugins
from fdjax.scoring.score_rows import ScoreRows
from fdjax.scoring.scorer import Scorer
from fdjax.storage.bucket import local_output
from fdjax.storage.files import atomic, check_outside

_MARK = b"fdjax.scores"
_FOR_LEROBOT = ("score", "threshold", "alarm", "progress", "done")


@dataclass(frozen=True)
class EpisodeScore:
    episode_index: int
    peak: float
    alarm_frame: int | None
    """The first frame with an alarm."""
    channel: str
    """The one that raised that alarm, or else the peak."""
    reason: str
    """Of that alarm, in a sentence."""


@dataclass(frozen=True)
class Scores:
    path: Path
    calibrated: bool
    episodes: tuple[EpisodeScore, ...]
    unscored: tuple[Unscored, ...]
    lerobot: LeRobotScores | None = None
    """The `path` and `repo_id` of LeRobot's scores file, if one was asked for."""


def score(
    run: RunLike,
    dataset: DatasetLike,
    out: str | Path,
    *,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
    lerobot_scores: str | None = None,
    repo_id: str | None = None,
    launch: Launch | None = None,
) -> Scores:
    """Write the scores to `out`. An episode that cannot be scored gets one row, with NaN and an alarm.

    `lerobot_scores` names a file to write into the dataset's scores/ too, for the dataset `repo_id`.
    """
    if repo_id is not None and lerobot_scores is None:
        raise UserError("--repo-id is for LeRobot's scores file. Give --lerobot-scores NAME too, or neither.")
    with job(launch):
        scorer, path = Scorer(RunFolder.open(run, overrides, plugins)), local_output(out)
        chosen = scorer.select(dataset, episodes)
        opened = chosen[0].dataset
        _check_replaceable(path, opened.root)
        target = None if lerobot_scores is None else LeRobotScores(opened, lerobot_scores, repo_id)
        table = ScoreRows(scorer, scorer.calibration(chosen))
        summaries, unscored, values = [], [], []
        with _writer(path, pa.schema(table.columns, metadata={_MARK: b"1"})) as writer:
            for episode, rows in zip(chosen, table(chosen), strict=True):
                if (fault := rows["fault"][0].as_py()) is None:
                    summaries.append(_summary(rows))
                else:
                    unscored.append(Unscored(episode.meta.index, fault))
                if writer:
                    writer.write_batch(rows.select(writer.schema.names))
                if writer and target and not episode.meta.fault:
                    values.append(_for_lerobot(episode, rows))
        if writer and target:
            target.write(values, {"made_with": scorer.made_with})
    return Scores(path, table.calibration is not None, tuple(summaries), tuple(unscored), target)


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


@contextmanager
def _writer(path: Path, schema: pa.Schema) -> Iterator[pq.ParquetWriter | None]:
    """For the leading host alone."""
    if not hosts.leading():
        yield None
        return
    with atomic(path) as partial, pq.ParquetWriter(partial, schema) as writer:
        yield writer


def _summary(rows: pa.RecordBatch) -> EpisodeScore:
    scores = rows["score"].to_numpy()
    alarms = np.flatnonzero(rows["alarm"] if "alarm" in rows.column_names else False)
    (row,) = rows.slice(int(alarms[0] if len(alarms) else scores.argmax()), 1).to_pylist()
    frame = row["frame_index"] if len(alarms) else None
    peak = float(scores.max()) if np.isfinite(scores).all() else np.inf
    return EpisodeScore(row["episode_index"], peak, frame, row["channel"], rows["reason"][0].as_py())


def _for_lerobot(episode: Episode, rows: pa.RecordBatch) -> FrameValues:
    columns = {name: rows[name] for name in _FOR_LEROBOT if name in rows.column_names}
    filled = {
        name: np.asarray(column.fill_null(False if column.type == pa.bool_() else np.nan))
        for name, column in columns.items()
    }
    return FrameValues(episode, rows["row"].to_numpy(), filled)
