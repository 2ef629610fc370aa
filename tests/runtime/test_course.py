"""On an arm that goes out and home again, seen by a pose model that is right about the phase."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.runtime.score.channels.pose import LostTime, PoseOffset, PoseSurprise
from fdjax.runtime.score.channels.protocol import Demonstrations
from fdjax.runtime.score.pose import PoseEvidence, feature_count
from fdjax.runtime.score.reading import check_live, explanation, read_channel
from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.trace import Trace
from fdjax.runtime.score.trajectory import Trajectory

ROBOT = RobotSpec(
    ("pan.pos", "tilt.pos"),
    ("pan.pos", "tilt.pos"),
    (0, 1),
    (False,) * 2,
    (1, 1),
    (0, 0),
    (0.7, 0.7),
    (1, 1),
    (1, 1),
)
WHOLE = np.linspace(0, 1, 60)


def trace(phase, seed=0, start=0):
    """At home the view is the same before the task as after it."""
    random = np.random.default_rng(seed)
    angle = 2 * np.pi * phase[:, None]
    states = np.hstack([np.cos(angle), np.sin(angle)]) + random.normal(0, 0.003, (len(phase), 2))
    noise = random.normal(0, 0.7, (len(phase), feature_count(ROBOT)))
    pose = PoseEvidence(noise, phase, 0.6 * ((phase > 0.95) | (phase < 0.01)))
    trajectory = Trajectory((), states[1:, None], states, states)
    return Trace(trajectory, np.ones((len(phase), 1, 1, 1)), ROBOT, len(phase), {}, pose, start)


def paused(at, ticks):
    return np.insert(WHOLE, at, np.full(ticks, WHOLE[at]))


def fitted(kind, pause=0):
    traces = [trace(paused(20, pause), seed) for seed in range(8)]
    trajectories, poses = [each.trajectory for each in traces], [each.pose for each in traces]
    return kind(kind.fit(Demonstrations(trajectories, [()] * 8, ROBOT, poses)))


def read(channel, whole):
    reading = read_channel(channel, whole, ("wrist",))
    return reading.levels[channel.name], reading.done


@pytest.mark.parametrize("pause", [0, 300])
@pytest.mark.parametrize(
    "phase",
    [
        np.zeros(2000),
        np.append(WHOLE[:30], np.full(2000, WHOLE[30])),
        np.append(WHOLE[:50], np.full(2000, WHOLE[50])),
        np.append(WHOLE[:30], np.resize(np.append(WHOLE[30:20:-1], WHOLE[20:30]), 2000)),
        np.concatenate([WHOLE[:12], WHOLE[12::-1], np.zeros(2000)]),
    ],
    ids=["never begun", "stopped", "stopped late", "hovering", "gave up and went home"],
)
def test_a_task_that_is_not_done_loses_time_without_limit_whatever_the_demonstrations_pauses(phase, pause):
    lost, done = read(fitted(LostTime, pause), trace(phase))
    assert lost[-1] - lost[-1000] > 99 and not done.any()


def test_aimless_wandering_runs_out_of_markers():
    whole = trace(np.full(3000, 0.5))
    whole.trajectory.states[:] = np.random.default_rng(0).normal(0, 30, (3000, 2))
    assert read(fitted(LostTime), whole)[0][-1] > 2500


@given(st.integers(0, 80), st.integers(3, 600))
def test_rest_before_and_after_a_success_is_hardly_watched(before, after):
    phase = np.concatenate([np.zeros(before), WHOLE, np.ones(after)])
    lost, done = read(fitted(LostTime), trace(phase))
    assert lost.max() < 10 and done[-1] and not done[: before + 55].any()
    odd = trace(phase)
    odd.pose.noise[:before] += 5
    odd.pose.noise[before + 65 :] += 5
    assert read(fitted(PoseOffset), odd)[0].max() < 0.6


def test_after_a_hold_a_task_can_still_finish_and_a_stall_counts_at_once():
    assert read(fitted(LostTime), trace(np.append(WHOLE[50:], np.ones(5)), start=50))[1][-1]
    assert read(fitted(LostTime), trace(np.full(30, 0.5), start=30))[0][-1] > 25


@pytest.mark.parametrize(
    ("feature", "named"), [(1, "position of joint tilt"), (4, "motion of joint pan"), (9, "command for tilt")]
)
@pytest.mark.parametrize("kind", [PoseOffset, PoseSurprise])
def test_a_lasting_misfit_stands_out_and_is_named(kind, feature, named):
    whole, channel = trace(WHOLE[:45]), fitted(kind)
    whole.pose.noise[25:, feature] += 5
    values = read(channel, whole)[0]
    assert values[-1] > 2 * values[:25].max()
    assert explanation(channel, whole, ("wrist",)).endswith(f"the {named}.")


@pytest.mark.parametrize("kind", [PoseOffset, PoseSurprise, LostTime])
def test_the_robot_reads_tick_by_tick_what_scoring_reads_at_once(kind):
    whole = trace(np.append(paused(20, 10), np.ones(10)))
    whole = whole._replace(steps=whole.steps - 7, pose=PoseEvidence(*(part[7:] for part in whole.pose)))
    assert check_live(fitted(kind), whole, ("wrist",)) is None
