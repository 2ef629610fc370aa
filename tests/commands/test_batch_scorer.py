from dataclasses import replace

import numpy as np
import pytest
import toy

from fdjax.bench.made_up import JOINTS
from fdjax.bench.measure import bench_settings
from fdjax.bench.untrained import offline_trunk, untrained_run
from fdjax.bench.workloads import Rig
from fdjax.cluster.devices import local_mesh
from fdjax.data.dataset import Dataset
from fdjax.errors import EpisodeError
from fdjax.runs.decoding import CameraFrames, Order, Wanted
from fdjax.runs.latent_ring import LatentRing
from fdjax.runtime.score.pooling import pooled
from fdjax.storage.cache import ArrayCache


@pytest.fixture(scope="module")
def rig(tmp_path_factory, tiny):
    settings = bench_settings("small", tiny | {"data.cameras": "wrist,top", "score.solver": "halfway"})
    run = untrained_run(tmp_path_factory.mktemp("run"), settings, offline_trunk(settings.trunk))
    return Rig(run, local_mesh())


@pytest.fixture(scope="module")
def episodes(tmp_path_factory, rig):
    """Of uneven lengths. Episode 1 is too short, and 3 has lost a video."""
    toys = [toy.episode(seed, length) for seed, length in enumerate([11, 5, 37, 12, 9])]
    toys = [replace(one, states=np.tile(one.states, 3), actions=np.tile(one.actions, 3)) for one in toys]
    root = tmp_path_factory.mktemp("data") / "uneven"
    toy.write(root, toys, cameras=(toy.WRIST, "observation.images.top"), joints=JOINTS)
    toy.video_file(root, 3).unlink()
    return Dataset(root, rig.run.settings.data).episodes()


def test_an_episode_scores_the_same_bits_among_others_as_alone(rig, episodes, tmp_path, monkeypatch):
    def outcomes(chosen, cache):
        rig.encoder.cache = ArrayCache(tmp_path / cache)
        return [
            str(each) if isinstance(each, EpisodeError) else pooled(each.reading.levels).scores.tolist()
            for each in rig.batch_scorer(chosen)
        ]

    alone = [outcomes([episode], "alone")[0] for episode in episodes]
    assert [isinstance(each, str) for each in alone] == [False, True, False, True, False]
    assert outcomes(episodes, "together") == alone
    outcomes(episodes[2:3], "partly cached")
    assert outcomes(episodes, "partly cached") == alone

    for module in ("scoring.evidence", "runs.encoder"):
        monkeypatch.setattr(f"fdjax.{module}.mixes_jobs", lambda _: True)
    for mixed, own in zip(outcomes(episodes, "as on a GPU"), alone, strict=True):
        assert mixed == pytest.approx(own, abs=1e-2)


def test_a_video_that_fails_midway_spoils_only_its_own_job(rig, episodes, tmp_path, monkeypatch):
    encoder, frames = rig.encoder, rig.encoder.decoder.frames
    first, broken, last = (whole(episodes[index]) for index in (0, 2, 4))

    def failing(camera_frames, start, stop):
        yield from frames(camera_frames, start, 20 if camera_frames is broken else stop)
        if camera_frames is broken:
            raise EpisodeError("frame 20 cannot be decoded")

    monkeypatch.setattr(encoder.decoder, "frames", failing)
    encoder.cache = ArrayCache(tmp_path / "decoded")
    results = encoder.embed([("a", [first]), ("b", [broken, broken.relit(1)]), ("c", [last])])
    assert [(tag, error is None) for tag, error in results] == [("a", True), ("b", False), ("c", True)]
    assert encoder.key(broken) not in encoder.cache and not list(tmp_path.rglob("*.partial"))

    decoded, known = encoder.latents(last), ArrayCache(tmp_path / "features")
    list(encoder.store_features([(None, [last])], {last.key: 9}, known))
    encoder.cache = ArrayCache(tmp_path / "known")
    monkeypatch.setattr(encoder.decoder, "frames", None)
    list(encoder.embed([(None, [last])], known))
    np.testing.assert_array_equal(encoder.latents(last), decoded)


def whole(episode):
    return CameraFrames.of(episode, "wrist", range(episode.meta.length))


def test_pieces_and_copies_decoded_together_give_the_frames_of_each_alone(rig, tmp_path, monkeypatch):
    long = toy.episode(0, 50)
    root = toy.write(tmp_path / "data", [long])
    toy.write_video(toy.video_file(root, 0), long.frames, options={"g": "6", "bf": "2"})
    frames, decoder = whole(Dataset(root, rig.run.settings.data).episode(0)), rig.encoder.decoder

    def decoded(*copies):
        batches = list(
            decoder.batches([Order(None, [Wanted(frames.relit(copy), 50) for copy in copies])], 16)
        )[1:]
        return [
            np.concatenate([part for _, one, part in batches if one.frames.copy == copy]) for copy in copies
        ]

    expected, started, read = [*decoded(0), *decoded(1)], [], decoder.frames
    monkeypatch.setattr("fdjax.runs.decoding._PIECE_TICKS", 10)
    monkeypatch.setattr(decoder, "frames", lambda *piece: started.append(piece[1]) or read(*piece))
    np.testing.assert_array_equal(decoded(0, 1), expected)
    assert sorted(started) == [0, 12, 24, 30, 42]


def test_new_latents_reach_the_detector_on_the_devices_and_old_ones_are_sent(
    rig, episodes, tmp_path, monkeypatch
):
    def scored(scorer):
        kept, keep = [], scorer.solver.ring.keep
        monkeypatch.setattr(scorer.solver.ring, "keep", lambda batch: kept.append(1) or keep(batch))
        return next(scorer([episodes[2]])).evidence.surprise, len(kept)

    rig.encoder.cache = ArrayCache(tmp_path / "first")
    expected, batches = scored(rig.batch_scorer)
    assert batches == 2 * 3
    cached, batches = scored(rig.batch_scorer)
    np.testing.assert_array_equal(cached, expected)
    assert batches == 5

    monkeypatch.setattr("fdjax.runs.latent_ring._AHEAD_TICKS", 0)
    monkeypatch.setattr("fdjax.runs.latent_ring._AHEAD_BATCHES", 1)
    solver = rig.batch_scorer.solver
    monkeypatch.setattr(solver, "ring", LatentRing(rig.run.record.window, rig.size, rig.mesh))
    rig.encoder.cache = ArrayCache(tmp_path / "overrun")
    overrun, batches = scored(rig.batch_scorer)
    np.testing.assert_array_equal(overrun, expected)
    assert batches > 2 * 3
