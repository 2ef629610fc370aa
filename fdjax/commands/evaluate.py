"""`evaluate`: metrics.json and an HTML report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from fdjax.config.loading import Overrides
from fdjax.data.dataset import DatasetLike
from fdjax.data.demonstrations import policies, without_demonstrations
from fdjax.data.episodes import Episode
from fdjax.data.formats.video import Image
from fdjax.data.labels import LabelsLike, all_labels, read_labels
from fdjax.data.selection import Episodes
from fdjax.evaluation.assessment import Assessment, Metrics, Stored, assess
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.evaluation.media import Media
from fdjax.evaluation.report import Labelling, check_replaceable, write_report
from fdjax.evaluation.verdicts import Entry, Use
from fdjax.runs.calibration import CalibrationRecord
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runtime.plugins import Plugins
from fdjax.runtime.score.conformal import check_alpha
from fdjax.runtime.score.robot import plain_names, short_name
from fdjax.scoring.scorer import Scored, Scorer
from fdjax.storage.bucket import local_output
from fdjax.storage.files import check_outside, digest


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    """The content of metrics.json."""
    metrics_path: Path
    report_path: Path
    unscored: tuple[Unscored, ...]


def evaluate(
    run: RunLike,
    dataset: DatasetLike,
    out: str | Path,
    *,
    labels: LabelsLike | None = None,
    episodes: Episodes = None,
    alpha: float | None = None,
    band: bool = False,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Evaluation:
    """Write metrics.json and report.html into the folder `out`. Without labels, they rank the episodes.

    `alpha` and `band` shape the calibration draws. They default to the stored calibration's, or to 0.05.
    """
    if alpha is not None:
        check_alpha(alpha)
    folder, opened = local_output(out), RunFolder.open(run, overrides, plugins)
    scorer = Scorer(opened)
    chosen = without_demonstrations(scorer.select(dataset, episodes))
    check_outside(folder, chosen[0].dataset.root)
    check_replaceable(folder)
    known, calibration = read_labels(chosen, labels) or {}, scorer.calibration(chosen)
    recordings = calibration.episodes if calibration else ()
    calibrated_on = {name for item in recordings for name in (item.fingerprint, item.family) if name}
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=folder) as file:
        shelf = _Shelf(file, opened.settings.data.cameras)
        entries: list[Entry] = []
        successes: dict[str, Curve] = {}
        keys: dict[int, str] = {}
        for episode, policy, result in zip(chosen, policies(chosen), scorer.score_all(chosen), strict=True):
            task, label = episode.meta.task, known.get(episode.meta.index)
            if isinstance(result, Unscored):
                entries.append(Entry(result, task, label, policy=policy))
                continue
            shelf.put(result)
            fingerprint, family = episode.fingerprint(opened.views), episode.meta.family
            keys[episode.meta.index] = digest(fingerprint, episode.meta.index, episode.dataset.name)
            use: Use | None = "calibration" if calibrated_on & {fingerprint, family} else None
            use = "training" if scorer.has_seen(episode) else use
            learnt = use == "training" and scorer.has_learnt_from(episode)
            entries.append(Entry(result.curve, task, label, use, policy, family, learnt))
            if label and label.success:
                successes.setdefault(fingerprint, result.curve)
        assessment = assess(
            entries,
            _stored(calibration, chosen, successes) if calibration else None,
            alpha=alpha,
            band=band,
            run=opened.folder.resolve().name,
            dataset=chosen[0].dataset.name,
        )
        views = [short_name(view) for view in opened.views]
        rate = min(opened.settings.data.rate, chosen[0].dataset.info.fps)
        _explain_alarms(scorer, chosen, assessment)
        given, shown = (
            {} if labels is None else all_labels(chosen, labels),
            {each.meta.index for each in chosen},
        )
        labelling = Labelling(keys, {index: given[index] for index in given.keys() - shown})
        paths = write_report(folder, assessment, shelf.media, views, rate, labelling)
    unscored = tuple(entry.result for entry in entries if isinstance(entry.result, Unscored))
    return Evaluation(assessment.metrics, *paths, unscored)


def _explain_alarms(scorer: Scorer, episodes: Sequence[Episode], assessment: Assessment) -> None:
    """Where an alarm is was not known while its episode was at hand, so it is read from the cache again."""
    rows = {row["episode_index"]: row for row in assessment.metrics["episodes"] if row["alarm"]}
    for scored in scorer.score_all([episode for episode in episodes if episode.meta.index in rows]):
        if isinstance(scored, Scored):
            row, curve = rows[scored.curve.episode_index], assessment.curves[scored.curve.episode_index]
            frame = row["alarm_frame"] if row["detection_frame"] is None else row["detection_frame"]
            row["explanation"] = scorer.explain(
                scored._replace(curve=curve), int(curve.frames.searchsorted(frame))
            )


def _stored(record: CalibrationRecord, episodes: Sequence[Episode], successes: dict[str, Curve]) -> Stored:
    calibration = record.calibration
    thresholds = {episode.meta.task: calibration.threshold(episode.meta.task) for episode in episodes}
    curves = [successes[item.fingerprint] for item in record.episodes if item.fingerprint in successes]
    complete = len(curves) == len(record.episodes)
    rule = calibration.alpha, calibration.band, calibration.per_task
    swept = {task: record.swept(task) for task in thresholds}
    return Stored(*rule, thresholds, curves if complete else (), swept)


class _Shelf:
    """Keeps the heat maps on disk until the page is written, since its order depends on every score."""

    def __init__(self, file: IO[bytes], cameras: Sequence[str]) -> None:
        self._file, self._cameras = file, cameras
        self._places: dict[int, tuple[Episode, int]] = {}

    def put(self, scored: Scored) -> None:
        self._places[scored.curve.episode_index] = scored.episode, self._file.tell()
        table = scored.episode.rows().at(scored.rows)
        for array in (np.array(scored.rows), table.frame_index, table.states, scored.heat.astype(np.float16)):
            np.save(self._file, array)

    def media(self, index: int) -> Media:
        episode, place = self._places[index]
        self._file.seek(place)
        rows, frames, states, heat = (np.load(self._file) for _ in range(4))
        names = plain_names(episode.dataset.state_names) or [f"joint {at}" for at in range(states.shape[1])]
        joints = dict(zip(names, states.T, strict=True))

        def pictures(camera: str) -> Iterator[Image]:
            """Reads nothing until the page asks, where an unreadable video is dealt with."""
            yield from episode.images(camera, rows.tolist())

        content = digest([episode.content(camera) for camera in self._cameras], rows.tolist())
        return Media(frames, heat, [pictures(camera) for camera in self._cameras], content, joints)
