"""`fuse`: a run in which probes or the progress estimator share one threshold with the world model."""

import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from fdjax.commands.calibrate import successes, unseen
from fdjax.config.loading import Overrides
from fdjax.data.dataset import DatasetLike
from fdjax.data.demonstrations import without_demonstrations
from fdjax.data.labels import LabelsLike
from fdjax.data.selection import Episodes
from fdjax.errors import UserError
from fdjax.evaluation.curves import Unscored
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runs.members import FUSION, PROBE, Fusion, member_files, open_ensemble
from fdjax.runtime.plugins import Plugins
from fdjax.runtime.score.ensemble import UNSCALED, WORLD_MODEL
from fdjax.runtime.score.members import copy_members
from fdjax.runtime.score.pooling import largest
from fdjax.runtime.score.probe import LEAST_UNIT
from fdjax.runtime.score.scales import Scale
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.run import Run
from fdjax.scoring.scaling import nominal_trajectories
from fdjax.scoring.scorer import Scorer
from fdjax.storage import mirror
from fdjax.storage.files import PARTIAL_SUFFIX, file_digest, write_text

_LEAST_SUCCESSES = 5
_NOT_COPIED = shutil.ignore_patterns(".*", "calibrations", "checkpoints", "logs")


def fuse(
    run: RunLike,
    members: RunLike | Sequence[RunLike],
    out: str | Path,
    *,
    dataset: DatasetLike | None = None,
    labels: LabelsLike | None = None,
    all_successful: bool = False,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Run:
    """Write the run `out`, in whose score the `members` stand beside the channels of `run`.

    A member is a probe's run, or the name of one that `run` keeps, such as "progress". Each is scaled on the
    episodes that its training held out, or all on the successes of `dataset`, which then cannot calibrate.
    """
    opened, folder = RunFolder.open(run, overrides, plugins), mirror.local_folder(out)
    if opened.camera_model is None or (opened.folder / FUSION).exists():
        raise UserError(f"{run} is a probe, or is fused already. Name the world model's own run first.")
    if folder.is_file() or any(folder.glob("*")) or folder.resolve().is_relative_to(opened.folder.resolve()):
        raise UserError(f"{out} is not empty, or is inside {run}. Give --out a new folder.")
    if dataset is None and (labels is not None or all_successful or episodes is not None):
        raise UserError(
            "--labels, --all-successful and --episodes describe a --dataset. Give one, or drop them."
        )
    voters = _voters(opened, [members] if isinstance(members, RunLike) else members, plugins)
    ensemble = open_ensemble(opened, voters, dict.fromkeys((WORLD_MODEL, *voters), UNSCALED))
    scorer = Scorer(opened, ensemble)
    if dataset is None:
        seen: tuple[str, ...] = ()
        votes = {WORLD_MODEL: _own_scale(BatchScorer(opened.camera_model))} | {
            name: ensemble.cards[name].scale for name in voters
        }
    else:
        votes, seen = _fitted(scorer, dataset, labels, all_successful, episodes)
    files = {name: file_digest(path) for name, path in voters.items()}
    fusion = Fusion(votes=votes, files=files, readout=opened.settings.score.readout, seen=seen)
    with mirror.sole_writer(folder):
        _write(opened, voters, fusion, folder)
    return Run(folder, opened.record, opened.settings)


def _voters(run: RunFolder, members: Sequence[RunLike], plugins: Plugins) -> dict[str, Path]:
    own, voters, probes = member_files(run), {}, 0
    for member in members:
        if isinstance(member, str) and member in own:
            voters[member] = own[member]
            continue
        if member == "progress":
            raise UserError(f"{run.folder} has no progress estimator. Add one with `fdjax progress train`.")
        if (probe := RunFolder.open(member, plugins=plugins)).camera_model:
            raise UserError(f"{member} is not a probe. Train one with --detector mlp or --detector lstm.")
        probes += 1
        voters[PROBE if probes == 1 else f"{PROBE}-{probes}"] = member_files(probe)[PROBE]
    if not voters:
        raise UserError("There is nothing to fuse. Name a probe's run, or progress.")
    return voters


def _own_scale(scorer: BatchScorer) -> Scale:
    """Of the camera model's score, on the held-out demonstrations. Its channels come scaled on those."""
    if scorer.run.channels:
        return UNSCALED
    held_out = nominal_trajectories(scorer.run)
    return Scale.fit(
        [largest(scorer.readout.read(each, scorer.solver.solve(each)).levels).scores for each in held_out]
    )


def _fitted(
    scorer: Scorer, dataset: DatasetLike, labels: LabelsLike | None, all_successful: bool, episodes: Episodes
) -> tuple[dict[str, Scale], tuple[str, ...]]:
    """The scales, and the fingerprints and families that gave them."""
    chosen = without_demonstrations(scorer.select(dataset, episodes))
    found = unseen(successes(chosen, labels, all_successful), scorer)
    if len(found) < _LEAST_SUCCESSES:
        raise UserError(
            f"The scales need {_LEAST_SUCCESSES} different successes, but there are {len(found)}. Give more, "
            "or drop --dataset."
        )
    scored = []
    for result in scorer.unfused(list(found.values())):
        if isinstance(result, Unscored):
            raise UserError(
                f"Cannot scale on episode {result.episode_index}: {result.reason}. Leave it out with "
                "--episodes."
            )
        assert result.camera is not None
        scored.append((largest(result.camera.reading.levels).scores, result.members))
    assert scorer.camera is not None
    votes = {WORLD_MODEL: UNSCALED if scorer.camera.readout.pooled else Scale.fit([own for own, _ in scored])}
    for name, card in scorer.ensemble.cards.items():
        curves = [members[name].values[-len(own) :] for own, members in scored]
        votes[name] = Scale.fit(curves, LEAST_UNIT) if card.kind == "probe" else Scale.fit(curves)
    return votes, (*found, *sorted({episode.meta.family for episode in found.values()} - {""}))


def _write(run: RunFolder, voters: Mapping[str, Path], fusion: Fusion, folder: Path) -> None:
    """Whole or not at all: without fusion.json, the copy would pass for a fused run and score unfused."""
    target = folder.resolve()
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        write_text(partial / FUSION, fusion.model_dump_json(indent=1))
        shutil.copytree(
            run.folder, partial, ignore=_NOT_COPIED, copy_function=shutil.copyfile, dirs_exist_ok=True
        )
        copy_members(voters, partial)
        partial.replace(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    mirror.push(folder)
