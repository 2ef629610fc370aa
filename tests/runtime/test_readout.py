"""On a made-up robot whose latents are a function of its pose, and a network that is never surprised."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.runtime.score.readout import MEMORY_STEPS, MEMORY_TICKS, Readout, Scales
from fdjax.runtime.score.reference import Reference
from fdjax.runtime.score.trace import Trace
from fdjax.runtime.score.trajectory import Trajectory

LEAD, TICKS, ONSET = 7, 70, 40
LENS = np.random.default_rng(0).normal(size=(2, 4 * 4 * 3))


def path(seed):
    angle = np.arange(TICKS)[:, None] * np.random.default_rng(seed).uniform(0.08, 0.11)
    return np.hstack([np.cos(angle), np.sin(angle)]) * np.random.default_rng(seed + 1).uniform(0.9, 1.1)


def trace(seed, states=None):
    random, states = np.random.default_rng(seed), path(seed) if states is None else states
    latents = (np.sin(states @ LENS) + random.normal(0, 0.01, (TICKS, 48))).reshape(TICKS, 4, 4, 3)
    trajectory = Trajectory((latents.astype(np.float32),), states[1:, None].copy(), states, states)
    return Trace(trajectory, random.chisquare(8, (TICKS - LEAD, 1, 4, 4)), np.zeros((TICKS - LEAD, 1)))


@pytest.fixture(scope="module")
def readout():
    reference = Reference.fit([[trace(seed).trajectory] for seed in range(30)], LEAD, [0, 0], [0.7, 0.7])
    stored = Reference.from_tensors(reference.tensors())
    return Readout(("wrist",), Scales.fit([trace(seed) for seed in range(30, 40)]), stored)


def faulty(kind):
    states = path(99)
    if kind == "stall":
        states[ONSET:] = states[ONSET]
    if kind == "dither":
        states[ONSET:] = states[ONSET + np.resize([0, 1, 2, 1], TICKS - ONSET)]
    result = trace(99, states)
    (latents,), commands, _, _ = result.trajectory
    match kind:
        case "wrist: whole view":
            result.surprise[ONSET - LEAD :] *= 3
        case "wrist: worst patches":
            result.surprise[ONSET - LEAD :, 0, 1, 2] *= 8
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
    threshold = max(readout.read(trace(seed)).scores.max() for seed in range(50, 69))
    reading = readout.read(faulty(kind))
    alarms = reading.scores > threshold
    assert not alarms[: ONSET - LEAD].any()
    levels = {
        ("" if channel.camera is None else "wrist: ") + channel.kind: channel.values
        for channel in readout.channels(faulty(kind))
    }
    assert levels[kind].max() > threshold
    assert [levels[name][step] for step, name in enumerate(reading.channels)] == reading.scores.tolist()


def test_the_heat_points_at_the_patch(readout):
    heat = readout.read(faulty("wrist: worst patches")).heat[-1, 0]
    assert heat[1, 2] == pytest.approx(1)
    assert np.sort(heat.ravel())[-2] < 0.5


def test_one_odd_window_or_repeated_frame_is_no_alarm(readout):
    glitched = trace(99)
    glitched.surprise[30] *= 3
    glitched.trajectory.latents[0][50] = glitched.trajectory.latents[0][49]
    assert readout.read(glitched).scores.max() < 1


@given(st.integers(LEAD + 1, TICKS), st.sampled_from(["stall", "dither", "wrist: jump", "joints"]))
def test_a_score_needs_only_the_recent_past(readout, stop, kind):
    whole = faulty(kind)
    (latents,), commands, origins, states = whole.trajectory
    ticks = slice(max(stop - MEMORY_TICKS, 0), stop)
    steps = slice(max(stop - LEAD - MEMORY_STEPS, 0), stop - LEAD)
    trajectory = Trajectory(
        (latents[ticks],), commands[ticks.start : stop - 1], origins[ticks], states[ticks]
    )
    recent = readout.read(Trace(trajectory, whole.surprise[steps], whole.log_std[steps]), steps=1)
    assert recent.scores[-1] == pytest.approx(readout.read(whole).scores[stop - LEAD - 1], abs=1e-5)


def test_a_broken_surprise_is_never_a_low_score(readout):
    broken = trace(99)
    broken.surprise[30, 0, 0, 0] = np.nan
    assert np.isnan(readout.read(broken).scores[30])


def test_the_published_readout_is_the_sum(readout):
    plain = Readout(readout.views, readout.scales, None)
    np.testing.assert_allclose(plain.read(trace(99)).scores, trace(99).surprise.sum(axis=(1, 2, 3)))


def test_another_scene_stands_out_as_an_episode_opens(readout):
    elsewhere = trace(99)
    elsewhere.trajectory.latents[0][:] += 0.3

    def levels(trace):
        return next(item.values for item in readout.channels(trace) if item.kind == "unfamiliar scene")

    assert levels(elsewhere)[:3].min() > 2 > 1 > levels(trace(99)).max()
    assert not levels(elsewhere)[3:].any()
    assert "wrist: unfamiliar scene" not in readout.read(elsewhere, midway=True).channels
