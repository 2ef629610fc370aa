"""Each episode's rows of the scores file, from whichever host scored it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa

from fdjax.cluster import hosts, preemption
from fdjax.data.episodes import Episode
from fdjax.evaluation.curves import Unscored
from fdjax.runs.calibration import CalibrationRecord
from fdjax.scoring.scorer import Scored, Scorer
from fdjax.stages.sharing import pieces

_COLUMNS = {
    "episode_index": pa.int64(),
    "frame_index": pa.int64(),
    "score": pa.float64(),
    "channel": pa.string(),
}
_CALIBRATED_COLUMNS = {"threshold": pa.float64(), "alarm": pa.bool_()}
_NOTES = {"row": pa.int64(), "fault": pa.string(), "reason": pa.string()}
_CHANNEL_PREFIX = "channel."
_EPISODES_PER_EXCHANGE = 16


@dataclass(frozen=True)
class ScoreRows:
    scorer: Scorer
    calibration: CalibrationRecord | None

    @cached_property
    def columns(self) -> dict[str, pa.DataType]:
        return (
            _COLUMNS
            | (_CALIBRATED_COLUMNS if self.calibration else {})
            | ({"progress": pa.float64()} if self.scorer.gives_progress else {})
            | ({"done": pa.bool_()} if self.scorer.gives_done else {})
            | {_CHANNEL_PREFIX + name: pa.float64() for name in self.scorer.channel_names}
        )

    def __call__(self, episodes: Sequence[Episode]) -> Iterator[pa.RecordBatch]:
        """In order. They also have `row`, the place in the episode, and a first `fault` and `reason`.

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
        curve = self.scorer.judged(episode, result, self.calibration)
        steps = len(curve.scores)
        known = {
            "episode_index": np.full(steps, episode.meta.index),
            "frame_index": curve.frames,
            "score": curve.scores,
            "channel": curve.top_channels,
            "threshold": curve.thresholds,
            "alarm": curve.alarms,
            "progress": curve.progress,
            "done": curve.done,
            "row": result.rows[-steps:] if isinstance(result, Scored) else [0],
            "fault": [curve.fault] if curve.fault else None,
            "reason": [curve.reason, *[None] * (steps - 1)],
        } | {_CHANNEL_PREFIX + name: values for name, values in curve.channels.items()}
        schema = pa.schema(self.columns | _NOTES)
        return pa.record_batch(
            [pa.nulls(steps) if known[name] is None else known[name] for name in schema.names], schema
        )
