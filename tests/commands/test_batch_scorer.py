from dataclasses import replace

import numpy as np
import pytest
import toy

from fdjax.bench.made_up import JOINTS
from fdjax.bench.measure import bench_settings
from fdjax.bench.untrained import offline_trunk, untrained_run
from fdjax.bench.workloads import Rig
from fdjax.cluster.devices import local_mesh
from fdjax.data.episodes import Dataset
from fdjax.errors import EpisodeError
from fdjax.runs.decoding import CameraFrames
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
    encoder, frames = rig.encoder, rig.encoder.frames
    first, broken, last = (
        CameraFrames.of(episodes[index], "wrist", range(episodes[index].meta.length)) for index in (0, 2, 4)
    )

    def failing(camera_frames, start, stop):
        yield from frames(camera_frames, start, 20 if camera_frames is broken else stop)
        if camera_frames is broken:
            raise EpisodeError("frame 20 cannot be decoded")

    monkeypatch.setattr(encoder, "frames", failing)
    encoder.cache = ArrayCache(tmp_path / "decoded")
    results = encoder.embed([("a", [first]), ("b", [broken]), ("c", [last])])
    assert [(tag, error is None) for tag, error in results] == [("a", True), ("b", False), ("c", True)]
    assert encoder.key(broken) not in encoder.cache

    decoded, features = encoder.latents(last), np.concatenate(list(encoder.features(frames(last, 0, 9))))
    encoder.cache = ArrayCache(tmp_path / "known")
    np.testing.assert_array_equal(encoder.latents(last, features), decoded)
