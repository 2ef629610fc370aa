"""On a made-up robot whose latents are a function of its pose, and a network that is never surprised."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.data.splits import families
from fdjax.runtime.score.channels.choice import channel_classes, family_of
from fdjax.runtime.score.channels.jump import Cut
from fdjax.runtime.score.channels.opening import Opening
from fdjax.runtime.score.channels.protocol import Demonstrations
from fdjax.runtime.score.channels.state import fitted_state, own_state_path
from fdjax.runtime.score.migrations import FORMAT_2_CHANNELS
from fdjax.runtime.score.pooling import largest
from fdjax.runtime.score.reading import check_live
from fdjax.runtime.score.readout import Readout
from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.scales import Scales
from fdjax.runtime.score.trace import Evidence, Trace
from fdjax.runtime.score.trajectory import Trajectory

LEAD, TICKS, ONSET = 7, 70, 40
ROBOT = RobotSpec(
    (), ("pan.pos", "tilt.pos"), (0, 1), (False, False), (1, 1), (0, 0), (0.7, 0.7), (1, 1), (1, 1)
)
LENS = np.random.default_rng(0).normal(size=(2, 4 * 4 * 3))


def path(seed):
    angle = np.arange(TICKS)[:, None] * np.random.default_rng(seed).uniform(0.08, 0.11)
    return np.hstack([np.cos(angle), np.sin(angle)]) * np.random.default_rng(seed + 1).uniform(0.9, 1.1)


def trace(seed, states=None):
    random, states = np.random.default_rng(seed), path(seed) if states is None else states
    latents = (np.sin(states @ LENS) + random.normal(0, 0.01, (TICKS, 48))).reshape(TICKS, 4, 4, 3)
    trajectory = Trajectory((latents.astype(np.float32),), states[1:, None].copy(), states, states)
    return trajectory, Evidence(random.chisquare(8, (TICKS - LEAD, 1, 4, 4)), np.zeros((TICKS - LEAD, 1)))


@pytest.fixture(scope="module")
def readout(tmp_path_factory):
    folder, kinds = tmp_path_factory.mktemp("run"), channel_classes(FORMAT_2_CHANNELS)
    demonstrations = Demonstrations([trace(seed)[0] for seed in range(30)], [[]] * 30, ROBOT)
    (folder / "channels").mkdir()
    for family in families(kinds, family_of).values():
        state = fitted_state(family, demonstrations, ("wrist",), LEAD)
        own_state_path(folder, family[0]).write_bytes(state.to_bytes())
    bare = Readout.open(folder, kinds, ("wrist",), ROBOT, Scales((), {}), 0)
    return bare.with_scales(bare.scaled_on([trace(seed) for seed in range(30, 40)]))


def faulty(kind):
    states = path(99)
    if kind == "stall":
        states[ONSET:] = states[ONSET]
    if kind == "dither":
        states[ONSET:] = states[ONSET + np.resize([0, 1, 2, 1], TICKS - ONSET)]
    result = trace(99, states)
    ((latents,), commands, _, _), (surprise, *_) = result
    match kind:
        case "wrist: whole view":
            surprise[ONSET - LEAD :] *= 3
        case "wrist: worst patches":
            surprise[ONSET - LEAD :, 0, 1, 2] *= 8
        case "wrist: unfamiliar view":
            latents[ONSET:] += np.linspace(0, 3, TICKS - ONSET)[:, None, None, None]
        case "wrist: frozen":
            latents[ONSET : ONSET + 4] = latents[ONSET - 1]
        case "wrist: jump":
            latents[ONSET:, :2, :2] += 0.5
        case "joints":
            commands[ONSET - 1 :, :, 1] += 0.3
    return result


@pytest.mark.parametrize(
    "kind",
    [
        *(f"wrist: {kind}" for kind in ("whole view", "worst patches", "unfamiliar view", "frozen", "jump")),
        *("joints", "stall", "dither"),
    ],
)
def test_each_channel_catches_its_fault_and_is_named(readout, kind):
    threshold = max(largest(readout.read(*trace(seed)).levels).scores.max() for seed in range(50, 69))
    reading = readout.read(*faulty(kind))
    assert not (largest(reading.levels).scores > threshold)[: ONSET - LEAD].any()
    assert reading.levels[kind].max() > threshold
    assert list(reading.levels) == list(readout.names)
    assert readout.explain(kind, *faulty(kind)).endswith(".")


def test_the_joint_that_strays_is_named(readout):
    assert readout.explain("joints", *faulty("joints")) == "Joint tilt did not follow its commands."


def test_the_heat_points_at_the_patch(readout):
    reading = readout.read(*faulty("wrist: worst patches"))
    heat = reading.heat(["stall"] * (TICKS - LEAD), (1, 4, 4))
    assert heat[-1, 0, 1, 2] == pytest.approx(1)
    assert np.sort(heat[-1].ravel())[-2] < 0.5
    assert not heat[: ONSET - LEAD].any()
    assert "in the upper left of" in readout.explain("wrist: worst patches", *trace_with_a_corner())


def trace_with_a_corner():
    trajectory, evidence = trace(99)
    evidence.surprise[-4:, 0, 0, 0] *= 20
    return trajectory, evidence


def test_one_odd_window_or_repeated_frame_is_no_alarm(readout):
    trajectory, evidence = trace(99)
    evidence.surprise[30] *= 3
    trajectory.latents[0][50] = trajectory.latents[0][49]
    assert largest(readout.read(trajectory, evidence).levels).scores.max() < 1


@given(st.integers(LEAD + 1, TICKS), st.sampled_from(["stall", "dither", "wrist: jump", "joints"]))
def test_each_channel_needs_only_the_history_that_it_states(readout, stop, kind):
    trajectory, evidence = faulty(kind)
    whole = readout.read(trajectory, evidence).levels
    for channel in readout.channels:
        start = max(stop - channel.history, 0)
        recent = trajectory.between(start, stop), evidence.between(max(start - LEAD, 0), stop - LEAD)
        for name, (level,) in replace(readout, channels=[channel]).read(*recent, 1, start).levels.items():
            assert level == pytest.approx(whole[name][stop - LEAD - 1], abs=1e-5), name


def test_a_broken_surprise_is_never_a_low_score(readout):
    trajectory, evidence = trace(99)
    evidence.surprise[30, 0, 0, 0] = np.nan
    assert np.isnan(largest(readout.read(trajectory, evidence).levels).scores[30])


def test_the_published_readout_is_the_sum(readout):
    trajectory, evidence = trace(99)
    scores = largest(replace(readout, channels=()).read(trajectory, evidence).levels).scores
    np.testing.assert_allclose(scores, evidence.surprise.sum(axis=(1, 2, 3)))


def test_another_scene_stands_out_as_an_episode_opens(readout):
    elsewhere = trace(99)
    elsewhere[0].latents[0][:] += 0.3

    def levels(trace, start=0):
        return readout.read(*trace, start=start).levels["wrist: unfamiliar scene"]

    assert levels(elsewhere)[:3].min() > 2 > 1 > levels(trace(99)).max()
    assert not levels(elsewhere)[3:].any()
    assert not levels(elsewhere, start=20).any()


def test_the_opening_stands_for_two_seconds_and_not_after_a_hold():
    demonstrations = Demonstrations([trace(seed)[0] for seed in range(30)], [[]] * 30, ROBOT)
    channel, elsewhere = Opening(Opening.fit(demonstrations)), trace(99)[0]
    elsewhere.latents[0][:] += 1

    def levels(trajectory, start=0):
        rested = trajectory.from_rest(LEAD, ROBOT)
        return channel.read(Trace(rested, np.ones((0, 1, 4, 4)), ROBOT, TICKS - 1, {}, None, start))

    assert levels(elsewhere)[:20].min() > 0.2 and not levels(trace(99)[0]).any()
    assert not levels(elsewhere)[20:].any() and not levels(elsewhere, start=20).any()


def test_a_cut_stands_for_five_ticks_and_one_odd_frame_is_none():
    channel = Cut(Cut.fit(Demonstrations([trace(seed)[0] for seed in range(5)], [[]] * 5, ROBOT)))
    trajectory, evidence = trace(99)
    trajectory.latents[0][20] += 2
    trajectory.latents[0][ONSET:] += 2
    whole = Trace(trajectory, evidence.surprise, ROBOT, TICKS - LEAD, {})
    ticks = LEAD + np.flatnonzero(channel.read(whole)[-whole.steps :])
    assert ticks.tolist() == list(range(ONSET + 1, ONSET + 6))
    check_live(channel, whole, ("wrist",))
