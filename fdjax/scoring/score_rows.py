"""Each episode's rows of the scores file, from whichever host scored it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa

from fdjax.cluster import hosts, preemption
from fdjax.data.episodes import Episode
from fdjax.evaluation.curves import Unscored
from fdjax.runs.calibration import Calibration
from fdjax.scoring.scorer import Scored, Scorer
from fdjax.stages.sharing import pieces

_COLUMNS = {
    "episode_index": pa.int64(),
    "frame_index": pa.int64(),
    "score": pa.float64(),
    "channel": pa.string(),
}
_CALIBRATED_COLUMNS = {"threshold": pa.float64(), "alarm": pa.bool_()}
_PROGRESS_COLUMNS = {"progress": pa.float64(), "done": pa.bool_()}
_NOTES = {"row": pa.int64(), "fault": pa.string()}
_EPISODES_PER_EXCHANGE = 16


@dataclass(frozen=True)
class ScoreRows:
    scorer: Scorer
    calibration: Calibration | None

    @property
    def columns(self) -> dict[str, pa.DataType]:
        return (
            _COLUMNS
            | (_CALIBRATED_COLUMNS if self.calibration else {})
            | (_PROGRESS_COLUMNS if self.scorer.gives_progress else {})
        )

    def __call__(self, episodes: Sequence[Episode]) -> Iterator[pa.RecordBatch]:
        """In order. Besides `columns` they have `row`, the place in the episode, and `fault`.

        The hosts take the episodes in turn, and each ends up with all rows.
        """
        own = episodes[hosts.index() :: hosts.count()]
        made = map(self._rows, own, self.scorer.score_all(own))
        for _ in pieces(episodes, _EPISODES_PER_EXCHANGE * hosts.count()):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, pa.schema(self.columns | _NOTES)) as stream:
                for rows in islice(made, _EPISODES_PER_EXCHANGE):
                    stream.write_batch(rows)
            parts = map(pa.ipc.open_stream, hosts.gather_bytes(sink.getvalue().to_pybytes()))
            yield from (rows for turn in zip_longest(*parts) for rows in turn if rows is not None)

    def _rows(self, episode: Episode, result: Scored | Unscored) -> pa.RecordBatch:
        preemption.check()
        if isinstance(result, Unscored):
            scores = np.full(1, np.nan)
            known = {"frame_index": [0], "row": [0], "channel": ["unscored"], "fault": [result.reason]}
        else:
            curve, scores = result.curve, result.curve.scores
            known = {
                "frame_index": curve.frames,
                "row": result.rows[-len(scores) :],
                "channel": curve.channels,
                "progress": curve.progress,
                "done": curve.done,
            }
        known |= {"episode_index": np.full(len(scores), episode.meta.index), "score": scores}
        if self.calibration:
            threshold = self.calibration.threshold(episode.meta.task)
            known |= {"threshold": threshold.levels(len(scores)), "alarm": threshold.alarms(scores)}
        schema = pa.schema(self.columns | _NOTES)
        empty = pa.nulls(len(scores))
        return pa.record_batch(
            [empty if known.get(name) is None else known[name] for name in schema.names], schema
        )
