import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import toy
from replaying import play, scores

from fdjax.runtime import Monitor, MonitorError
from fdjax.runtime.live.views import check_views
from fdjax.runtime.score.channels.novelty import MemoryBank
from fdjax.runtime.score.channels.pose import PoseOffset
from fdjax.runtime.score.channels.protocol import Demonstrations
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.verdict import Fault

GOOD, KNOCKED = toy.episode(100), toy.episode(124, knocked=20)
NAMED = dict(zip(toy.JOINTS, GOOD.states[12], strict=True))


def started(bundle, **options):
    monitor = Monitor.load(bundle, **options)
    monitor.reset()
    return monitor


def test_a_knock_alarms_and_a_reset_forgets_it(bundle):
    monitor = started(bundle)
    verdicts = play(monitor, KNOCKED)
    assert [verdict.score is None for verdict in verdicts] == [True] + [False] * 39
    first = next(index for index, verdict in enumerate(verdicts) if verdict.alarm)
    assert first >= 20 and "above the threshold" in verdicts[first].reason and not verdicts[first].fault
    monitor.reset()
    assert not any(verdict.alarm or verdict.reason for verdict in play(monitor, GOOD))


@pytest.mark.parametrize("camera_runs_on", [False, True])
def test_a_policy_that_pauses_every_chunk_is_watched_as_if_it_did_not(bundle, monkeypatch, camera_runs_on):
    episode, monitor = toy.episode(1, 390, 30), started(bundle)
    steady = scores(play(monitor, episode, 30))
    embedded, embed = [], monitor.network.embed
    monkeypatch.setattr(monitor.network, "embed", lambda frames: embedded.append(1) or embed(frames))
    monitor.reset()
    verdicts = []
    for chunk, first in enumerate(range(0, 390, 39)):
        last, delay = first + 38, 0.7 * chunk
        verdicts += play(monitor, episode, 30, range(first, last + 1), delay)
        for wait in range(1, 21) if camera_runs_on and last < 389 else ():
            seen = {"wrist": episode.frames[last + 1]}
            idle = monitor.observe(seen, episode.states[last + 1], time=delay + (last + wait) / 30)
            assert not idle.fault
            verdicts += [idle] if idle.fresh else []
    assert scores(verdicts) == steady
    assert len(steady) / 10 > 0.9 * 13
    assert len(embedded) == 130


def test_names_sizes_tensors_and_reused_buffers_change_nothing(bundle):
    expected = scores(play(started(bundle), GOOD))
    monitor, buffer, verdicts = started(bundle, threaded=True), np.zeros((112, 168, 3), np.uint8), []
    for index, frame in enumerate(GOOD.frames):
        buffer[:] = frame.repeat(2, axis=0).repeat(3, axis=1)
        both = {"tilt.pos": GOOD.states[index, 1], toy.WRIST: buffer, "main_pan": GOOD.states[index, 0]}
        verdicts.append(monitor.observe(both, both, time=index / 10))
        buffer[:] = 0
        monitor.act(torch.tensor(GOOD.actions[index : index + 1], requires_grad=True))
        monitor.wait()
        verdicts.append(monitor.observe(both, both, time=index / 10))
    assert scores(verdicts) == expected


def test_the_trunks_features_stand_in_for_a_frame(bundle):
    monitor = started(bundle)
    expected = scores(play(monitor, GOOD))
    features = monitor.network._trunk(torch.tensor(GOOD.frames)).flatten(1, 2)
    monitor.reset()
    assert np.allclose(scores(play(monitor, replace(GOOD, frames=features))), expected, atol=2e-3)


def test_torch_is_left_as_the_policy_set_it(bundle):
    def state():
        return (
            torch.get_num_threads(),
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.is_autocast_enabled("cpu"),
            torch.get_float32_matmul_precision(),
            torch.get_rng_state().tolist(),
        )

    expected = scores(play(started(bundle), GOOD, frames=range(10)))
    with torch.autocast("cpu"):
        before = state()
        assert scores(play(started(bundle), GOOD, frames=range(10))) == expected
        assert state() == before


def test_the_workers_thread_count_is_its_own(bundle, monkeypatch):
    monitor, counts = started(bundle, threaded=True, threads=3), []
    monkeypatch.setattr(monitor.network, "embed", lambda _: counts.append(torch.get_num_threads()))
    play(monitor, GOOD, frames=[0])
    with ThreadPoolExecutor() as later:
        assert (counts, torch.get_num_threads(), later.submit(torch.get_num_threads).result()) == ([3], 1, 1)


@pytest.mark.parametrize(
    ("frames", "state", "fault"),
    [
        ({"top": GOOD.frames[12]}, NAMED, "missing camera"),
        ({"wrist": None}, NAMED, "missing camera"),
        (GOOD.frames[12], NAMED, "missing camera"),
        ({"wrist": GOOD.frames[12] / 255}, NAMED, "bad frame"),
        ({"wrist": GOOD.frames[12].T}, NAMED, "bad frame"),
        ({"wrist": np.full((4, 4, 16), np.nan)}, NAMED, "not finite"),
        ({"wrist": GOOD.frames[12]}, {"yaw.pos": 30, "tilt.pos": 30}, "joints"),
        ({"wrist": GOOD.frames[12]}, [30, 30, 30], "joints"),
        ({"wrist": GOOD.frames[12]}, "up", "joints"),
        ({"wrist": GOOD.frames[12]}, [30, np.inf], "not finite"),
        ({"wrist": GOOD.frames[12]}, [2048, 2048], "units"),
    ],
)
def test_broken_input_is_a_fault_that_stands_until_resumed(bundle, frames, state, fault):
    monitor = started(bundle)
    play(monitor, GOOD, frames=range(12))
    verdict = monitor.observe(frames, state, time=1.2)
    assert (verdict.alarm, verdict.fault, verdict.score) == (True, fault, None)
    assert verdict.reason.startswith(fault)
    assert set(play(monitor, GOOD, frames=range(13, 16))) == {verdict}
    monitor.resume()
    assert len(scores(play(monitor, GOOD, frames=range(16, 26)))) == 9


@pytest.mark.parametrize("column", ["states", "actions"])
def test_radians_are_a_fault_within_the_first_window(bundle, column):
    verdicts = play(started(bundle), replace(GOOD, **{column: np.radians(getattr(GOOD, column))}))
    assert verdicts[7].fault == "units" and not scores(verdicts[7:])


def test_another_cameras_picture_is_a_fault(bundle):
    other = replace(GOOD, frames=np.random.default_rng(0).integers(0, 40, GOOD.frames.shape, np.uint8))
    assert play(started(bundle), other)[2].fault == "wrong view"
    assert play(started(bundle, check_views=False), other)[7].fault is None


def test_two_swapped_cameras_are_named(bundle):
    def trajectory(*levels):
        random = np.random.default_rng(len(levels))
        states = random.normal(size=(30, 2))
        latents = tuple(random.normal(level, 0.1, (30, 2, 2, 2)).astype(np.float32) for level in levels)
        return Trajectory(latents, states[1:, None], states, states)

    opened = started(bundle).bundle
    spec = replace(opened.camera_model, cameras=("wrist", "top"), view_distances=(9, 9))
    two = replace(opened, manifest=replace(opened.manifest, camera_model=spec))
    robot = replace(spec.robot, state_mean=(0, 0), state_scale=(1, 1))
    vars(two)["memory"] = MemoryBank.fit(
        Demonstrations([trajectory(0, 1), trajectory(0.1, 1.1)], [[], []], robot)
    )
    check_views(two, trajectory(0, 1))
    with pytest.raises(Fault, match="'wrist' shows what 'top' showed"):
        check_views(two, trajectory(1, 0))


def test_a_loop_that_forgets_a_call_is_told(bundle):
    monitor = Monitor.load(bundle)
    assert play(monitor, GOOD)[0].fault == "no episode"
    monitor.reset()
    for index, frame in enumerate(GOOD.frames):
        verdict = monitor.observe({"wrist": frame}, GOOD.states[index], time=index / 10)
    assert verdict.fault == "no commands"
    monitor.reset()
    play(monitor, GOOD, frames=range(10))
    assert [monitor.act(GOOD.actions[9]).fault for _ in range(2)] == [None, "frame gap"]


@pytest.mark.parametrize("threaded", [False, True])
def test_a_broken_network_is_a_fault(bundle, monkeypatch, threaded):
    monitor = started(bundle, threaded=threaded)
    evidence = monitor.network.evidence
    monkeypatch.setattr(
        monitor.network,
        "evidence",
        lambda window: evidence(window)._replace(surprise=np.full((1, 4, 4), np.nan)),
    )
    assert play(monitor, GOOD)[8].fault == "not finite"
    monitor.reset()
    monkeypatch.setattr(monitor.network, "evidence", lambda _: torch.zeros(2) @ torch.zeros(3))
    assert play(monitor, GOOD)[8].fault == "worker"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_worker_is_a_fault_and_a_reset_replaces_it(bundle, monkeypatch):
    def die(_):
        raise SystemExit

    monitor = started(bundle, threaded=True)
    with monkeypatch.context() as patch:
        patch.setattr(monitor.network, "embed", die)
        assert "has died" in play(monitor, GOOD)[1].reason
    monitor.reset()
    assert scores(play(monitor, GOOD))


def test_a_stuck_worker_never_blocks_the_loop_and_is_late(bundle, monkeypatch):
    monitor, gate = started(bundle, threaded=True), threading.Event()
    play(monitor, GOOD, frames=range(10))
    embed = monitor.network.embed
    monkeypatch.setattr(monitor.network, "embed", lambda frames: gate.wait(60) and embed(frames))
    monkeypatch.setattr(monitor, "wait", lambda: None)
    faults = [verdict.fault for verdict in play(monitor, GOOD, frames=range(10, 20))]
    gate.set()
    assert faults == [None] * 6 + ["late"] * 4


def test_an_alarm_between_two_looks_is_not_lost(bundle, monkeypatch):
    monitor, gate = started(bundle, threaded=True, max_delay=10), threading.Event()
    embed, wait = monitor.network.embed, monitor.wait
    monkeypatch.setattr(monitor.network, "embed", lambda frames: gate.wait(60) and embed(frames))
    monkeypatch.setattr(monitor, "wait", lambda: None)
    frames = np.concatenate([GOOD.frames[:10], 255 - GOOD.frames[10:15], GOOD.frames[15:]])
    play(monitor, replace(GOOD, frames=frames))
    gate.set()
    wait()
    assert monitor.act(GOOD.actions[-1]).alarm
    assert [monitor.observe({"wrist": frames[-1]}, GOOD.states[-1], 3.9).alarm for _ in range(2)] == [
        True,
        False,
    ]


def test_a_device_that_is_not_there_is_refused(bundle):
    for device in ("cuda:99", "abacus", "meta"):
        with pytest.raises(MonitorError, match="Use 'cpu'"):
            Monitor.load(bundle, device=device)


def test_an_episode_that_has_alarmed_is_not_done_after_a_release(bundle, monkeypatch):
    monkeypatch.setattr(PoseOffset, "done", lambda _, trace: np.ones(trace.steps, bool))
    monitor = started(bundle)
    assert play(monitor, GOOD, frames=range(10))[-1].done
    assert any(verdict.alarm for verdict in play(monitor, KNOCKED, frames=range(20, 30), start=-1.0))
    monitor.resume()
    after = play(monitor, GOOD, frames=range(30, 40))
    assert scores(after) and not any(verdict.done for verdict in after)


@pytest.mark.parametrize(
    "clock", [lambda _: None, lambda _: 5.0, lambda at: at / 60, lambda at: np.float32(1.8e9 + at)]
)
def test_a_clock_on_which_no_tick_falls_due_is_a_fault(bundle, monkeypatch, clock):
    now = iter(np.arange(1e6) / 1e5)
    monkeypatch.setattr("fdjax.runtime.live.monitor.perf_counter", wall := lambda: next(now))
    monitor = started(bundle, clock=wall)
    for index in range(10):
        verdict = monitor.observe({"wrist": GOOD.frames[index]}, GOOD.states[index], clock(index / 10))
        monitor.act(GOOD.actions[index])
    assert verdict.fault == "clock" and "time=" in verdict.reason


def test_a_fast_loop_over_a_slow_camera_is_no_fault(bundle):
    monitor, repeated = started(bundle), np.arange(2000) // 100
    fast = toy.Toy(GOOD.states[repeated], GOOD.actions[repeated], GOOD.frames[repeated])
    verdicts = play(monitor, fast, 1000)
    assert len(scores(verdicts)) == 19 and not verdicts[-1].fault


@pytest.mark.parametrize("asks", ["verdict", "act", "observe", "observe throughout"])
def test_a_policy_that_hangs_loses_its_good_verdict(bundle, asks):
    wall = [0.0]
    monitor = started(bundle, clock=lambda: wall[0])
    assert not play(monitor, GOOD, frames=range(10))[-1].alarm
    if asks.startswith("observe"):
        for time in np.arange(1, 30, 0.2) if "throughout" in asks else [600]:
            verdict = monitor.observe({"wrist": GOOD.frames[10]}, GOOD.states[10], time)
    else:
        wall[0] = 600
        verdict = monitor.verdict if asks == "verdict" else monitor.act(GOOD.actions[10])
    assert (verdict.fault, verdict.alarm, verdict.score) == ("long pause", True, None)
    monitor.resume()
    assert scores(play(monitor, GOOD, frames=range(10, 20), start=600))


def test_commands_may_be_tensors_that_require_grad_by_name_or_in_a_list(bundle):
    monitor, action = started(bundle), torch.tensor(GOOD.actions[0], requires_grad=True)
    play(monitor, GOOD, frames=range(5))
    assert not monitor.act(dict(zip(toy.JOINTS, action, strict=True))).fault
    assert not started(bundle).act(list(action)).fault
