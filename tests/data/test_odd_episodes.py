"""Episodes that disagree with the rest, and columns whose meaning must not be guessed wrong."""

import json
from dataclasses import replace

import numpy as np
import pytest
import toy
import wild

import fdjax
from fdjax.config.data import DataSettings
from fdjax.data.formats.curation import read_judgments
from fdjax.data.labels import read_labels
from fdjax.data.robot import describe_robot
from fdjax.data.windows.trajectories import read_motion
from fdjax.runtime.score.joint_map import JointMap

SOUND, OWN = [toy.episode(seed, 80) for seed in range(6)], toy.episode(9, 80)
THIRDS = np.arange(80) // 3 * 3
FIXED = OWN.frames[:1].repeat(80, axis=0)
FIXED[:, :12, :12] = OWN.frames[:, :12, :12]
ODD = {
    "other units": replace(OWN, states=np.radians(OWN.states), actions=np.radians(OWN.actions)),
    "state is stuck from row 30": replace(OWN, states=OWN.states[np.minimum(np.arange(80), 30)]),
    "joint tilt.pos is stuck": replace(OWN, states=OWN.states * [1, 0] + [0, 30]),
    "every action is 0": replace(OWN, actions=0 * OWN.actions),
    "too dark": replace(OWN, frames=OWN.frames // 12),
    "wrist repeats": replace(OWN, frames=OWN.frames[THIRDS], states=OWN.states[THIRDS]),
    "swapped with another camera": replace(OWN, frames=FIXED),
    "0.7 s after the joints": replace(
        OWN, frames=toy.episode(9, 80).frames[np.maximum(np.arange(80) - 7, 0)]
    ),
}


@pytest.mark.parametrize("words", ODD)
def test_an_odd_episode_is_named_alone(words):
    result = fdjax.inspect(toy.in_memory(*SOUND, ODD[words]))
    errors = [problem for problem in result.problems if problem.severity == "error"]
    assert {problem.episode_index for problem in errors} == {6} and result.trainable == 6
    assert any(words in problem.message for problem in errors), errors


def test_training_leaves_out_what_inspect_does(tmp_path, tiny):
    odd = [ODD["other units"], replace(toy.episode(10, 80), frames=OWN.frames // 12)]
    quick = {"train.steps": 1, "vae_train.steps": 1, "detector": "nearest", "data.max_broken_share": 0.3}
    run = fdjax.train(toy.in_memory(*SOUND, *odd), tmp_path / "run", overrides=tiny | quick)
    assert [(item.episode_index, item.reason[:17]) for item in run.record.left_out] == [
        (6, "its state is 0.01"),
        (7, "wrist is too dark"),
    ]


def test_two_cameras_swapped_in_one_episode_are_named():
    def held(episode, swapped=False):
        views = [episode.frames, 255 - episode.frames // 3][:: -1 if swapped else 1]
        return {
            "images": dict(zip(("wrist", "top"), views, strict=True)),
            "states": episode.states,
            "actions": episode.actions,
        }

    problems = fdjax.inspect(fdjax.Dataset.from_arrays([*map(held, SOUND), held(OWN, True)], 10)).problems
    assert [(each.episode_index, each.message) for each in problems] == [
        (6, "wrist is swapped with top"),
        (6, "top is swapped with wrist"),
    ]


def test_a_lag_that_all_episodes_share_makes_them_unfit():
    late = [toy.Toy(each.states[6:46], each.actions[6:46], each.frames[:40]) for each in SOUND]
    result = fdjax.inspect(toy.in_memory(*late))
    assert not result.fit and all("0.6 s after" in problem.message for problem in result.problems)


@pytest.mark.parametrize("turn", [360, 2 * np.pi])
def test_a_joint_that_wraps_is_read_as_if_it_did_not(turn):
    def recorded(values):
        return ((values + np.array([0, 150]) + 180) % 360 - 180) * turn / 360

    dataset = toy.in_memory(
        *(replace(one, states=recorded(one.states), actions=recorded(one.actions)) for one in SOUND)
    )
    robot = describe_robot(list(dataset), DataSettings(), 4)
    assert robot.periods == (0, turn) and robot.anchors == (0, 1)
    motion = read_motion(dataset.episode(0), range(80), JointMap(robot))
    np.testing.assert_allclose(
        np.diff(motion.states, axis=0), np.diff(SOUND[0].states, axis=0) * turn / 360, atol=1e-3
    )
    np.testing.assert_allclose(motion.commands[:, -1], motion.states[1:], atol=1e-3)
    assert any("unwrapped: tilt.pos" in note for note in fdjax.inspect(dataset).notes)


@pytest.mark.parametrize(("place", "anchors"), [(2, (0, 1, None)), (1, (0, None, 1))])
def test_unnamed_targets_beside_a_gripper_switch_stay_targets(place, anchors):
    held = [
        {
            "images": {"wrist": one.frames},
            "states": one.states,
            "actions": np.insert(one.actions, place, np.arange(80) > 40, axis=1),
        }
        for one in SOUND
    ]
    assert describe_robot(list(fdjax.Dataset.from_arrays(held, 10)), DataSettings(), 4).anchors == anchors


def outcomes(root, given=None):
    return [label.success for label in read_labels(wild.opened(root).episodes(), given).values()]


@pytest.mark.parametrize("column", ["success", "is_success", "next.is_success"])
def test_success_in_a_row_is_a_label(tmp_path, column):
    root = wild.write_v3(tmp_path / "data")
    wild.add_column(root, column, lambda row: row["index"] in (7, 23), "bool")
    assert outcomes(root) == [True, False, True]


@pytest.mark.parametrize("column", ["intervention", "complementary_info.is_intervention"])
def test_what_a_person_finished_is_not_the_policys_success(tmp_path, column):
    root = wild.write_v3(tmp_path / "data")
    wild.add_column(root, column, lambda row: 12 <= row["index"] < 16, "bool")
    assert outcomes(root, dict.fromkeys(range(3), True)) == [True, False, True]
    assert any("1 of the episodes, where a person took over" in note for note in fdjax.inspect(root).notes)
    wild.add_column(root, "next.success", lambda row: row["frame_index"] == 7, "bool")
    assert outcomes(root) == [True, False, True]


def verdict(word, **origin):
    return {"verdict": word, "task_completion_visible": "yes"} | origin


@pytest.mark.parametrize(
    "stored",
    [
        {
            "0": [
                verdict("discard", prompt_hash="old", model="m2"),
                verdict("discard", prompt_hash="new", model="m1"),
                verdict("keep", prompt_hash="new", model="m2"),
            ],
            "1": [verdict("keep", prompt_hash="old", model="m2")],
        },
        {"old:m2": {"0": verdict("discard"), "1": verdict("keep")}, "new:m2": {"0": verdict("keep")}},
    ],
)
def test_superseded_judgments_do_not_count(tmp_path, stored):
    root = wild.write_v3(tmp_path / "data")
    (root / "meta/judgments.json").write_text(json.dumps(stored))
    (root / "meta/judge_annotations.json").write_text(json.dumps({"prompt_hash": "new", "model": "m2"}))
    judgments = read_judgments(wild.opened(root).source)
    assert [judgments.objection(index) for index in (0, 1)] == [None, "it has no judgment"]


def test_depth_is_not_decoded(tmp_path):
    root = wild.write_v3(tmp_path / "data")
    wild.add_column(
        root, f"{toy.WRIST}_depth", lambda _: {"bytes": b"II*\0", "path": None}, "image", [32, 48, 1]
    )
    result = fdjax.inspect(root)
    assert "Depth is not read: wrist_depth." in result.notes
    assert not [problem for problem in result.problems if "depth" in str(problem.camera)]
