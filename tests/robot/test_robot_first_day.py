"""Guarding without a calibration, and what the marks then do."""

import shutil

import numpy as np
import pytest
import toy
from replaying import play, scores

import fdjax
from fdjax.runtime import Guard, Monitor, MonitorError
from fdjax.runtime.command import main
from fdjax.runtime.records.rollouts import read_rollouts


@pytest.fixture(scope="module")
def first_export(tmp_path_factory, trained):
    return fdjax.export_bundle(trained, tmp_path_factory.mktemp("bundles") / "bundle").folder


@pytest.fixture
def fresh(tmp_path, first_export):
    return shutil.copytree(first_export, tmp_path / "bundle")


class Replayed:
    """An arm that goes through a toy episode, and stands still while it is held."""

    def __init__(self, monitor):
        self.time, self.guard = 0.0, Guard(monitor, self, clock=lambda: self.time)

    def measure(self):
        return self.pose

    def drive(self, target):
        pass

    pin = drive

    def run(self, episode, dismissing):
        """Gives the number of holds. The last stands, unless it is `dismissing` them."""
        tick = holds = 0
        self.guard.start_over()
        while tick < len(episode.states):
            self.time, self.pose = self.time + 0.1, dict(zip(toy.JOINTS, episode.states[tick], strict=True))
            self.guard.see({"wrist": episode.frames[tick]}, self.pose)
            if self.guard.cause:
                assert not self.guard.cause.fault
                holds, self.time = holds + 1, self.time + 30
                if not dismissing:
                    break
                self.guard.dismiss()
            self.guard.command(dict(zip(toy.JOINTS, episode.actions[tick], strict=True)))
            tick += 1
        self.guard.end_episode()
        return holds


def logged(monitor):
    return read_rollouts(monitor.bundle.records, monitor.manifest.detector)


def test_a_fresh_run_guards_and_says_wherever_it_shows_that_the_threshold_is_provisional(fresh, capsys):
    monitor = Monitor.load(fresh)
    monitor.reset()
    verdicts = play(monitor, toy.episode(124, knocked=20))
    first = next(verdict for verdict in verdicts if verdict.alarm)
    assert 2 <= first.time < 3.2 and first.provisional and "provisional threshold" in first.reason
    assert first.heat.shape[0] == 1 and first.heat.max() == pytest.approx(1)
    main(["status", str(fresh)])
    assert "provisional" in capsys.readouterr().out


def test_the_bound_takes_over_from_marked_rollouts_and_outlasts_a_restart(fresh):
    monitor = Monitor.load(fresh, alpha=0.1)
    arm = Replayed(monitor)
    for seed in range(300, 310):
        assert monitor.thresholds.of("").provisional
        arm.run(toy.episode(seed, 12), dismissing=True)
        monitor.mark(seed != 303)
    found = monitor.thresholds.of("")
    assert not found.provisional and found.threshold.count == 9
    assert Monitor.load(fresh, alpha=0.1).thresholds.of("") == found
    assert Monitor.load(fresh, alpha=0.1, follow=False).thresholds.of("").provisional


def test_a_false_alarm_goes_on_with_its_history_and_counts_with_its_own_peak(fresh):
    monitor, episode = Monitor.load(fresh), toy.episode(124, knocked=20)
    before = monitor.threshold().height
    assert Replayed(monitor).run(episode, dismissing=True) == 1
    monitor.mark(True)
    (rollout,) = logged(monitor)
    assert rollout.alarms == (True,) and not rollout.cut and len(rollout.scores) == 39
    assert monitor.threshold().height > rollout.scores.max() > before


def test_an_alarm_that_is_not_marked_false_never_raises_the_threshold(fresh):
    monitor = Monitor.load(fresh)
    before = monitor.threshold()
    Replayed(monitor).run(toy.episode(124, knocked=20), dismissing=False)
    monitor.mark(True)
    assert monitor.threshold() == before and "yet to be marked" in monitor.thresholds.sentence("")
    monitor.mark_alarm(false=True)
    assert logged(monitor)[0].cut and monitor.threshold().height > before.height
    assert main(["mark", str(fresh), "--true-alarm", "1"]) == 0
    assert Monitor.load(fresh).threshold() == before


def test_a_new_calibration_forgets_the_marks_under_the_old(fresh, calibrated):
    monitor = Monitor.load(fresh)
    Replayed(monitor).run(toy.episode(124, knocked=20), dismissing=True)
    monitor.mark(True)
    exported = fdjax.export_bundle(calibrated, fresh)
    assert Monitor.load(fresh).threshold() == exported.calibration.threshold("")


def test_work_without_episodes_counts_by_the_minute(fresh, monkeypatch):
    for module in ("records.in_force", "live.episode"):
        monkeypatch.setattr(f"fdjax.runtime.{module}.STRETCH_SECONDS", 2.0)
    monkeypatch.setattr("fdjax.runtime.records.in_force._HOURLY", (1, 1000))
    monitor = Monitor.load(fresh, false_alarms_per_hour=360)
    monitor.reset()
    verdicts = play(monitor, toy.episode(5, 130))
    assert [len(rollout.scores) for rollout in logged(monitor)] == [20] * 6 + [9]
    assert verdicts[1].provisional and not verdicts[-1].provisional and np.isfinite(scores(verdicts)).all()
    assert "360 false alarms an hour" in monitor.thresholds.sentence("")


@pytest.mark.parametrize(
    "options", [{"alpha": 5}, {"false_alarms_per_hour": 0}, {"alpha": 0.1, "false_alarms_per_hour": 1}]
)
def test_a_budget_that_makes_no_sense_is_refused(fresh, options):
    with pytest.raises(MonitorError, match="alpha"):
        Monitor.load(fresh, **options)
