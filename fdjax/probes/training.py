"""`train` for a probe: from labelled rollouts with the policy's hidden states to a run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fdjax.cluster import hosts
from fdjax.cluster.devices import data_mesh
from fdjax.config.loading import override
from fdjax.config.settings import Settings
from fdjax.data.dataset import Dataset, DatasetLike
from fdjax.data.demonstrations import without_demonstrations
from fdjax.data.episodes import Episode
from fdjax.data.labels import LabelsLike
from fdjax.data.rollouts import is_perturbed, vectors_digest
from fdjax.data.selection import Episodes
from fdjax.data.windows.batches import Batches, EpisodeSource
from fdjax.errors import UserError
from fdjax.nn.weights import Tensors, initialised, tensors_of
from fdjax.probes.near_duplicates import near_duplicates
from fdjax.probes.networks import LstmProbe, MlpProbe, Network, ProbeExample, probe_loss, tick_weights
from fdjax.probes.pool import Pool, Recorded, Rollout, mean_and_deviation, split
from fdjax.runs.folder import RunFolder
from fdjax.runs.members import write_member
from fdjax.runs.record import LeftOut, Record, Recording, package_versions
from fdjax.runtime.score.members import Card
from fdjax.runtime.score.probe import LEAST_UNIT, Limits, Probe, standardised
from fdjax.runtime.score.scales import Scale
from fdjax.storage.files import digest
from fdjax.training.loop import BatchRange, Fit, check_batch, fit

_log = logging.getLogger(__name__)

_LEAST_DEVIATION_SHARE = 0.01
_PADDED_TO = 16


ProbeLabels = LabelsLike | Sequence[LabelsLike] | None
"""For each dataset, unless they all have labels of their own."""


class ProbePlan(NamedTuple):
    record: Record
    pool: Pool
    trained: list[Recorded]
    held_out: list[Recorded]


def plan_probe(
    roots: Sequence[DatasetLike], settings: Settings, *, labels: ProbeLabels, episodes: Episodes
) -> ProbePlan:
    """All of training's checks that need no device."""
    files = [labels] if isinstance(labels, str | Path | Mapping) else list(labels or ())
    _check(settings, len(roots), len(files))
    rate = min(settings.data.rate, *(Dataset(root, settings.data).info.fps for root in roots))
    settings = override(settings, {"data.rate": rate})
    groups = [_chosen(Dataset(root, settings.data).episodes(episodes), settings) for root in roots]
    pool = Pool(groups, files or [None] * len(roots), settings.data.features[0])
    trained, held_out = _sides(pool, settings)
    return ProbePlan(_describe(settings, pool, trained, held_out), pool, trained, held_out)


def train_probe(
    roots: Sequence[DatasetLike], folder: Path, settings: Settings, *, labels: ProbeLabels, episodes: Episodes
) -> Record:
    if hosts.count() > 1:
        raise UserError("A probe is small, and trains on one host. Start it on one.")
    check_batch(settings.probe, "probe", data_mesh())
    record, pool, trained, held_out = plan_probe(roots, settings, labels=labels, episodes=episodes)
    with RunFolder(folder, record, record.settings).writing() as run:
        if run.finished:
            _log.info("%s is already trained.", folder)
            return run.record
        about, tensors = fit_probe(trained, held_out, run.settings, folder, pool.rollouts)
        probe = Probe(about, tensors)
        scale = Scale.fit(
            [probe.curve(rollout.vectors) for rollout in held_out if rollout.success], LEAST_UNIT
        )
        seen = {
            name
            for rollout in pool.rollouts
            for name in (rollout.fingerprint, rollout.family, vectors_digest(rollout.vectors))
        }
        card = Card("probe", about, run.settings.data.rate, scale, tuple(sorted(seen)), features=run.views)
        write_member(run.tensor_file("detector"), card, tensors)
    return run.record


def fit_probe(
    trained: Sequence[Rollout],
    held_out: Sequence[Rollout],
    settings: Settings,
    folder: Path,
    intact: Sequence[Rollout],
) -> tuple[dict[str, Any], Tensors]:
    """What makes a `Probe`. Whatever the vectors of the `intact` rollouts do is not taken as broken."""
    moments, features = _moments(trained), trained[0].vectors.shape[1]
    kind = MlpProbe if settings.detector == "mlp" else LstmProbe
    network: Network = initialised(lambda init: kind(features, settings.probe.width, init), settings.seed)
    # Rounded up, so that pools of about one length share a compiled program.
    length = -(-max(len(rollout.vectors) for rollout in (*trained, *held_out)) // _PADDED_TO) * _PADDED_TO
    batches = partial(_batches, network=network, moments=moments, length=length, settings=settings)
    stage = Fit(
        "probe",
        settings.probe,
        settings.seed,
        batches(trained, settings.probe.penalty),
        batches(held_out, 0.0),
        folder / "checkpoints/probe",
        folder / "logs/probe",
        cluster=settings.cluster,
        keep_best=True,
    )
    _log.info("The probe's held-out loss is %.4g.", fit(network, probe_loss, stage))
    limits = Limits.fit([rollout.vectors for rollout in intact], moments)
    about = {"network": settings.detector, "features": settings.data.features[0], "limits": asdict(limits)}
    return about, tensors_of(network) | moments


def _check(settings: Settings, datasets: int, files: int) -> None:
    if not datasets:
        raise UserError("Give at least one dataset to train on.")
    if len(settings.data.features) != 1:
        raise UserError(
            "A probe reads one vector for each frame, such as the policy's hidden state. Name its column, or "
            "its folder under features/, with --features NAME."
        )
    if files not in (0, datasets):
        raise UserError(
            f"There are {datasets} datasets and {files} labels files. Give one for each, in order."
        )


def _chosen(episodes: list[Episode], settings: Settings) -> list[Episode]:
    rollouts = without_demonstrations(episodes)
    chosen = [episode for episode in rollouts if settings.probe.contrast or not is_perturbed(episode)]
    if not chosen:
        raise UserError(
            f"All these episodes of {episodes[0].dataset} are perturbed. Leave that dataset out, or drop "
            "--probe.contrast false."
        )
    return chosen


def _sides(pool: Pool, settings: Settings) -> tuple[list[Recorded], list[Recorded]]:
    """Those to train on, without near-duplicates, and those to hold out, with them."""
    trained, held_out = split(pool.rollouts, settings.probe.held_out_share, settings.seed)
    failures = sum(not rollout.success for rollout in pool.rollouts)
    if any(len({rollout.success for rollout in side}) < 2 for side in (trained, held_out)):
        raise UserError(
            "A probe needs successes and failures, both to train on and to hold out, with siblings on one "
            f"side. There are {len(pool.rollouts) - failures} successes and {failures} failures. Give it "
            "more: 50 of each is a good start."
        )
    rejected = dict(near_duplicates(trained, settings.probe.near_duplicate))
    for rollout, sibling in rejected.items():
        pool.left_out.append((rollout.episode, f"it is a near-duplicate of its sibling, {sibling.episode}"))
    _log.info(
        "Of %d successes and %d failures, %d are held out and %d are near-duplicates of a sibling.",
        len(pool.rollouts) - failures,
        failures,
        len(held_out),
        len(rejected),
    )
    return [rollout for rollout in trained if rollout not in rejected], held_out


def _describe(settings: Settings, pool: Pool, trained: list[Recorded], held_out: list[Recorded]) -> Record:
    return Record(
        versions=package_versions(),
        settings=settings,
        inputs=digest([(vectors_digest(item.vectors), item.success, item.family) for item in pool.rollouts]),
        trained=tuple(Recording.of(item.episode, item.fingerprint) for item in trained),
        held_out=tuple(Recording.of(item.episode, item.fingerprint) for item in held_out),
        left_out=tuple(
            LeftOut(dataset=episode.dataset.name, episode_index=episode.meta.index, reason=reason)
            for episode, reason in pool.left_out
        ),
    )


def _moments(rollouts: Sequence[Rollout]) -> Tensors:
    mean, deviation = mean_and_deviation([rollout.vectors for rollout in rollouts])
    if not deviation.any():
        raise UserError("The features never change, so a probe can learn nothing. Record another layer.")
    # A unit that hardly stirred in training must not drown the others when it does.
    usual = np.median(deviation[deviation > 0])
    deviation = np.where(deviation > 0, np.maximum(deviation, _LEAST_DEVIATION_SHARE * usual), usual)
    return {"mean": mean.astype(np.float32), "deviation": deviation.astype(np.float32)}


def _batches(
    rollouts: Sequence[Rollout],
    penalty: float,
    network: Network,
    moments: Mapping[str, np.ndarray],
    length: int,
    settings: Settings,
) -> BatchRange:
    failed = [not rollout.success for rollout in rollouts]
    weights = tick_weights(network, [len(rollout.vectors) for rollout in rollouts], failed)

    def example(index: int, *_: object) -> ProbeExample:
        padding = (0, length - len(weights[index]))
        inputs = np.pad(standardised(rollouts[index].vectors, moments), (padding, (0, 0)))
        return ProbeExample(
            inputs, np.pad(weights[index], padding), np.bool_(failed[index]), np.float32(penalty)
        )

    source = EpisodeSource([1] * len(rollouts), lambda index: index)
    return Batches(source, example, settings.probe.batch, settings.seed)
