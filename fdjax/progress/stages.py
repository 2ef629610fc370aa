"""`progress stages`: a stage for every frame, and the distance to its subgoal."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from fdjax.config.loading import Overrides, override
from fdjax.config.progress import StageSource
from fdjax.config.settings import Settings
from fdjax.data.dataset import Dataset, DatasetLike
from fdjax.data.labels import LabelsLike
from fdjax.data.selection import Episodes
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import EpisodeError, UserError
from fdjax.progress.alignment import Staged
from fdjax.progress.annotations import from_columns, has_columns, subtasks
from fdjax.progress.gripper import Grippers, gripper_stages
from fdjax.progress.labelled import LabelledEpisode, embed_ahead, usable, with_outcomes
from fdjax.progress.proposal import Proposal, TaskStages, read_proposal
from fdjax.progress.space import Examples, Walk, points_of, subgoal_distances
from fdjax.progress.table_files import check_table_name, write_table
from fdjax.progress.tables import stage_table
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runtime.plugins import Plugins, add_plugins
from fdjax.runtime.score.trajectory import Motion
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.storage.files import check_outside
from fdjax.storage.results import check_unedited

_log = logging.getLogger(__name__)

_TickStages = dict[Walk, Shaped[np.ndarray, "_tick"]]


@dataclass(frozen=True)
class Stages:
    path: Path
    episodes: int
    stages: dict[str, tuple[str, ...]]
    """Each task's, as they first appear in its successes."""


class _Seen(NamedTuple):
    labelled: LabelledEpisode
    rows: np.ndarray
    motion: Motion
    subtasks: Shaped[np.ndarray, "frame"] | None


def find_stages(
    dataset: DatasetLike,
    out: str | Path,
    *,
    run: RunLike | None = None,
    source: StageSource = "auto",
    proposal: str | Path | None = None,
    gripper: Sequence[int] = (),
    labels: LabelsLike | None = None,
    all_successful: bool = False,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Stages:
    """Write the table that `label_progress` reads. All but a simulator's columns need a `run`'s latents."""
    path = Path(out)
    check_table_name(path)
    check_unedited(path)
    allowed = add_plugins(plugins)
    scorer = (
        None if run is None else BatchScorer(RunFolder.open(run, overrides, allowed).required_camera_model())
    )
    if scorer is None:
        chosen = Dataset(dataset, override(Settings(), overrides or {}).data).episodes(episodes)
    else:
        chosen = scorer.select(dataset, episodes)
    check_outside(path, chosen[0].dataset.root)
    proposed = None if proposal is None else read_proposal(Path(proposal), chosen[0].dataset.name)
    found = staged(with_outcomes(chosen, labels, all_successful), scorer, source, proposed, gripper)
    firsts = [int(labelled.episode.rows().frame_index[0]) for labelled in found]
    write_table(path, stage_table(list(found.values()), firsts))
    names: dict[str, dict[str, None]] = {}
    for item in sorted(found.values(), key=lambda item: not item.success):
        names.setdefault(item.task, {}).update(dict.fromkeys(item.stages))
    return Stages(path, len(found), {task: tuple(stages) for task, stages in names.items()})


def staged(
    labelled_episodes: Sequence[LabelledEpisode],
    scorer: BatchScorer | None,
    source: StageSource = "auto",
    proposal: Proposal | None = None,
    gripper: Sequence[int] = (),
) -> dict[LabelledEpisode, Staged]:
    """For takes of one dataset."""
    named = {source, "gripper" if gripper else "auto", "auto" if proposal is None else "proposal"}
    if len(named - {"auto"}) > 1:
        raise UserError("--source, --proposal and --gripper name different sources of stages. Choose one.")
    if source == "auto" and proposal is None:
        source = "gripper" if gripper else _best_source(labelled_episodes)
        _log.info("The stages come from the dataset's %s.", source)
    if source == "columns":
        return usable(labelled_episodes, lambda labelled: from_columns(labelled.episode, labelled.success))
    if scorer is None:
        raise UserError(
            "Without a simulator's columns, distances are measured in a run's latents. Give --run."
        )
    robot = scorer.run.record.robot
    grippers = Grippers.of(robot, gripper) if source == "gripper" else None
    results = {}
    for task, seen in _walks(labelled_episodes, scorer, source == "subtasks").items():
        if proposal is not None:
            stages = _proposed(proposal.plan(task), seen)
        elif grippers is not None:
            stages = gripper_stages({walk: grippers.grip(item.motion) for walk, item in seen.items()})
        else:
            stages = {
                walk: item.subtasks[item.rows] for walk, item in seen.items() if item.subtasks is not None
            }
        for walk, distances in subgoal_distances(list(seen), stages).items():
            results[seen[walk].labelled] = _at_every_frame(walk, seen[walk], stages[walk], distances)
    return {labelled: results[labelled] for labelled in labelled_episodes if labelled in results}


def _best_source(labelled_episodes: Sequence[LabelledEpisode]) -> StageSource:
    if has_columns(labelled_episodes[0].episode):
        return "columns"
    for labelled in labelled_episodes:
        with suppress(EpisodeError):
            return "gripper" if subtasks(labelled.episode) is None else "subtasks"
    return "gripper"


def _walks(
    labelled_episodes: Sequence[LabelledEpisode], scorer: BatchScorer, annotated: bool
) -> dict[str, dict[Walk, _Seen]]:
    """By task."""

    def read(labelled: LabelledEpisode) -> tuple[Walk, _Seen]:
        episode, names = labelled.episode, subtasks(labelled.episode) if annotated else None
        if annotated and names is None:
            raise EpisodeError("it has no subtask annotations")
        rows = tick_rows(episode, scorer.run.settings.model)
        trajectory = scorer.trajectory(episode, rows)
        points = points_of(trajectory, scorer.run.record.robot.state_scale)
        walk = Walk(episode.meta.index, episode.meta.task, labelled.success, points)
        return walk, _Seen(labelled, np.array(rows), trajectory.motion, names)

    embed_ahead(scorer.encoder, [labelled.episode for labelled in labelled_episodes])
    tasks: dict[str, dict[Walk, _Seen]] = {}
    for walk, item in usable(labelled_episodes, read).values():
        tasks.setdefault(walk.task, {})[walk] = item
    for task, seen in tasks.items():
        if sum(walk.success for walk in seen) < 2:
            raise UserError(
                f"Task {task!r} has fewer than 2 successes to take its subgoals from. Add some, or leave it "
                "out with --episodes."
            )
    return tasks


def _proposed(plan: TaskStages, seen: Mapping[Walk, _Seen]) -> _TickStages:
    """From the plan's one episode to the other successes, and from all of those to the failures."""
    shown = next((walk for walk in seen if walk.episode_index == plan.episode and walk.success), None)
    if shown is None:
        raise UserError(
            f"The proposal marks the stages of {plan.task!r} in episode {plan.episode}, which is not among "
            "the chosen successes of that task. Include it, or correct the proposal."
        )
    marked = {shown: plan.stages_at(seen[shown].rows, seen[shown].labelled.episode.meta.length)}
    first = Examples(marked)
    known = {walk: first.in_order(walk) for walk in seen if walk.success} | marked
    examples, names = Examples(known), np.array([stage.name for stage in plan.stages])
    return {walk: names[known[walk] if walk.success else examples.recognised(walk)] for walk in seen}


def _at_every_frame(
    walk: Walk, seen: _Seen, stages: Shaped[np.ndarray, "tick"], distances: Shaped[np.ndarray, "tick"]
) -> Staged:
    """A frame has the stage of the last tick. Distances are interpolated, but never across two stages."""
    frames = np.arange(seen.labelled.episode.meta.length)
    ticks = np.searchsorted(seen.rows, frames, side="right") - 1
    lasting = np.append(stages[1:] == stages[:-1], False)[ticks]
    between = np.where(lasting, np.interp(frames, seen.rows, distances), distances[ticks])
    return Staged(walk.episode_index, walk.task, walk.success, stages.astype(str)[ticks].tolist(), between)
