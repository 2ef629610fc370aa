"""The simulator behind the protocol, what its state says of an episode, and the natural suite."""

from collections import Counter

import numpy as np
import pytest

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.errors import UserError
from fdjax.sim import Decision, generate, natural
from fdjax.sim.environment import Simulation
from fdjax.sim.judging import Phase
from fdjax.sim.recording import roll_out
from fdjax.sim.state import JAW, JAW_OPEN, JAW_SHUT


@pytest.fixture(scope="module")
def simulation():
    with Simulation(size=64) as simulation:
        yield simulation


class Scripted:
    """The expert, with its jaws set by `jaw(frame)` where that is not None."""

    fps = 10

    def __init__(self, simulation, jaw=lambda frame: None):
        self.simulation, self.jaw = simulation, jaw

    def reset(self, seed):
        self.frame = -1

    def act(self, observation):
        self.frame += 1
        action = self.simulation.expert_action().copy()
        action[JAW] = self.jaw(self.frame) or action[JAW]
        return Decision(action)


def played(simulation, seed, **options):
    return roll_out(simulation, Scripted(simulation, **options), seed, cameras=[])


@pytest.mark.parametrize("seed", range(3))
def test_a_success_passes_through_each_stage_once_and_nears_each_subgoal(simulation, seed):
    recording = played(simulation, seed)
    stage, distance = recording.columns["stage"], recording.columns["distance"]
    assert recording.label.success
    assert (np.diff(stage) >= 0).all()
    for each in Phase:
        assert distance[stage == each][-1] < 0.6 * distance[stage == each][0]


def test_a_dropped_cube_sends_the_stage_back_and_dates_the_failure(simulation):
    lifted = int(np.argmax(played(simulation, 0).columns["stage"] == Phase.CARRY)) + 8
    recording = played(simulation, 0, jaw=lambda frame: JAW_OPEN if frame >= lifted else None)
    onset = recording.label.onset_frame
    assert recording.label.mode == "dropped"
    assert lifted < onset <= lifted + 4
    assert recording.columns["stage"][onset - 1 : onset + 1].tolist() == [Phase.CARRY, Phase.REACH]


def test_jaws_that_close_early_miss_and_jaws_that_never_close_have_no_onset(simulation):
    early = played(simulation, 0, jaw=lambda frame: JAW_OPEN if frame < 6 else JAW_SHUT).label
    assert (early.mode, 6 < early.onset_frame <= 9) == ("missed_grasp", True)
    never = played(simulation, 0, jaw=lambda frame: JAW_OPEN + 10 if frame > 5 else None).label
    assert (never.success, never.mode, never.onset_frame) == (False, "unfinished", None)


@pytest.mark.parametrize("seed", range(2))
def test_siblings_differ_in_their_perturbation_alone(simulation, seed):
    def sibling(**perturbed):
        first = simulation.reset(seed, **perturbed)
        physics = (first.joints.tolist(), simulation.frames, simulation.expert_action().tolist())
        return physics, first.images["wrist"].tobytes(), first.instruction

    plain, visual, language = sibling(), sibling(visual=True), sibling(language=True)
    assert [a == b for a, b in zip(plain, visual, strict=True)] == [True, False, True]
    assert [a == b for a, b in zip(plain, language, strict=True)] == [True, True, False]
    assert sibling(visual=True, language=True) == (plain[0], visual[1], language[2])


def test_the_suite_is_balanced_and_the_expert_drives_until_the_handover(tmp_path, monkeypatch):
    class Moody:
        """The expert for an even seed. For an odd one it stands still."""

        fps = 10

        def reset(self, seed):
            self.idle = seed % 2

        def act(self, observation):
            (simulation,) = opened
            simulation.asked = Simulation.expert_action(simulation)
            return Decision(observation.joints if self.idle else simulation.asked, {"hidden": np.ones(2)})

    opened = []

    class Shared(Simulation):
        def __enter__(self):
            opened.append(self)
            return self

        def expert_action(self):
            return self.asked

    monkeypatch.setattr(natural, "Simulation", Shared)
    options = {"suite": "natural", "split": "dev", "cameras": ["wrist"], "size": 64, "policy": Moody()}
    root = generate(
        tmp_path / "out", successes=2, failures=2, handover=0.5, perturbation="language", **options
    )
    episodes = Dataset(root, DataSettings()).episodes()
    kinds = Counter((e.meta.fields["success"], e.meta.fields["handover_frame"] > 0) for e in episodes)
    assert sorted(kinds.values()) == [1] * 4
    assert len({episode.meta.family for episode in episodes}) == 4
    for episode in episodes:
        assert episode.meta.task == "Put the red cube in the tray." != episode.meta.fields["instruction"]
        assert episode.vectors("hidden").shape == (episode.meta.length, 2)
        if not episode.meta.fields["success"]:
            rows = episode.rows()
            idle = (rows.actions == rows.states).all(axis=1)
            assert idle.tolist() == [k >= episode.meta.fields["handover_frame"] for k in range(len(idle))]


def test_a_policy_that_never_succeeds_is_given_up_on(tmp_path, monkeypatch):
    class Idle:
        fps = 10

        def reset(self, seed):
            pass

        def act(self, observation):
            return Decision(observation.joints)

    monkeypatch.setattr(natural, "_MAX_WASTED_DRAWS", 2)
    with pytest.raises(UserError, match="2 rollouts in a row gave no success"):
        generate(
            tmp_path, suite="natural", split="dev", failures=0, policy=Idle(), cameras=["wrist"], size=64
        )
    assert not any(tmp_path.iterdir())
