import jax.numpy as jnp
import numpy as np
import pytest
import toy

import fdjax
from fdjax import Dataset, DataSettings, EpisodeError, Label, UserError
from fdjax.data.collection import gather
from fdjax.data.labels import read_labels
from fdjax.storage.files import check_outside


def given(seed=0, **changes):
    item = toy.episode(seed, 20)
    return {"images": {"wrist": item.frames}, "states": item.states, "actions": item.actions} | changes


def identity(episode):
    return episode.fingerprint(["wrist"]), episode.content("wrist"), episode.stamp(["wrist"])


def test_arrays_are_read_as_the_dataset_on_disk_that_they_came_from(tmp_path):
    stored = Dataset.open(toy.write(tmp_path / "data", [toy.episode(seed, 20) for seed in range(3)]))
    held = Dataset.from_arrays(toy.arrays(stored), 10, joint_names=toy.JOINTS)
    assert (len(held), held.location, held.action_names) == (3, "", stored.action_names)
    assert repr(held) == "<Dataset arrays (in memory): 3 episodes at 10 fps, with wrist>"
    for first, second in zip(stored, held, strict=True):
        assert first.fingerprint(["wrist"]) == second.fingerprint(["wrist"])
        np.testing.assert_array_equal(*(list(item.images("wrist", [1, 7])) for item in (first, second)))
    check_outside(tmp_path.cwd() / "scores.parquet", held.root)


@pytest.mark.parametrize("kind", ["torch", "jax", "list", "tensors"])
def test_other_kinds_of_array_are_the_same_episode(kind):
    def tensor(array):
        torch = pytest.importorskip("torch")
        return torch.tensor(array, requires_grad=array.dtype.kind == "f")

    convert = {"torch": tensor, "jax": jnp.asarray, "list": list, "tensors": lambda a: [*map(tensor, a)]}[
        kind
    ]
    plain = given()
    other = {key: convert(plain[key]) for key in ("states", "actions")}
    other["images"] = {toy.WRIST: convert(plain["images"]["wrist"])}
    assert identity(*Dataset.from_arrays([other], 10)) == identity(*Dataset.from_arrays([plain], 10))


def test_cache_keys_follow_a_change_in_place():
    arrays = given()
    (episode,) = Dataset.from_arrays([arrays], 10)
    before = identity(episode)
    arrays["images"]["wrist"][13, 5, 5] += 1
    repainted = identity(episode)
    arrays["states"][3] += 1
    moved = identity(episode)
    assert [a == b for a, b in zip(before, repainted, strict=True)] == [True, False, False]
    assert [a == b for a, b in zip(repainted, moved, strict=True)] == [False, True, False]
    arrays["states"][3] = np.nan
    with pytest.raises(EpisodeError, match="not finite at row 3"):
        episode.rows()


FRAMES = toy.episode(0, 20).frames


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": {"wrist": FRAMES / 255}}, "float64, not uint8"),
        ({"images": {"wrist": FRAMES.transpose(0, 3, 1, 2)}}, "channels to the last axis"),
        ({"images": {"wrist": FRAMES[:19]}}, r"states has 20.*wrist'\] has 19"),
        ({"images": {"wrist": FRAMES[..., 0]}}, r"shape \(20, 56, 56\)"),
        ({"images": {"wrist": [*FRAMES[:19], None]}}, "not an array of numbers"),
        ({"images": FRAMES}, "Give a dictionary"),
        ({"images": {"top": FRAMES}}, "camera top at each step, but episode 0"),
        ({"images": None}, "neither images nor features"),
        ({"states": np.full((20, 2), np.nan)}, "states is not finite at step 0"),
        ({"states": np.zeros((20, 3))}, r"states \[3\]"),
        ({"states": np.zeros(20)}, r"not \(steps, joints\)"),
        ({"actions": [[1, 2], [3]]}, "not an array of numbers"),
        ({"actions": []}, "actions is empty"),
        ({"actions": None}, "has no actions"),
        ({"action": 1}, "unknown key 'action'"),
        ({"features": {"action": np.zeros((20, 2))}}, "name that is taken"),
        ({"success": float("nan")}, "success is 'nan'"),
        ({"task": np.array(["a", "b"])}, "one text"),
    ],
)
def test_a_bad_episode_is_named(changes, message):
    with pytest.raises(UserError, match=f"^Episode 1 of arrays.*{message}"):
        Dataset.from_arrays([given(), given(1, **changes)], 10)


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        ([], {}, "no episode"),
        (given(), {}, "in a list"),
        ([given()], {"fps": 0}, "frames per second"),
        ([given()], {"joint_names": ["pan"]}, "2 names"),
    ],
)
def test_a_bad_call_is_refused(episodes, options, message):
    with pytest.raises(UserError, match=message):
        Dataset.from_arrays(episodes, **{"fps": 10} | options)


def test_features_tasks_and_labels_come_along():
    tokens = np.arange(20 * 4 * 3, dtype=np.float16).reshape(20, 4, 3)
    common = {"images": None, "features": {"hidden": tokens}, "task": "look"}
    failed = given(1, **common, success=np.False_, metadata={"onset_frame": np.int64(4)})
    dataset = Dataset.from_arrays([given(**common, success=1), failed], 10)
    episodes = Dataset(dataset, DataSettings(features="hidden", action_column="theirs")).episodes()
    assert next(episodes[1].features("hidden", [2])).tolist() == tokens[2].reshape(2, 2, 3).tolist()
    assert episodes[0].meta.task == "look"
    assert read_labels(episodes, None) == {0: Label(True), 1: Label(False, 4)}


def test_several_datasets_in_memory_are_gathered_under_their_own_names(tmp_path):
    first, second = (Dataset.from_arrays([given(seed)], 10) for seed in range(2))
    groups = gather(
        [first, second, first, toy.write(tmp_path / "arrays", [toy.episode(2)])], None, DataSettings()
    ).groups
    assert [group[0].dataset.name for group in groups] == ["arrays", "arrays-2", "arrays-3"]
    assert len({group[0].stamp(["wrist"]) for group in groups}) == 3


def test_an_open_dataset_keeps_how_it_is_read_but_takes_the_runs_rate(tmp_path, caplog):
    root = toy.write(tmp_path / "data", [toy.episode(0, 10)])
    dataset = Dataset.open(root, {"data.action-column": "observation.state", "data.rate": 2})
    assert (dataset.settings.rate, caplog.text) == (2, "")
    run = DataSettings(rate=5, state_column="action")
    for again in (Dataset(Dataset(dataset, run), run), gather([dataset], None, run).groups[0][0].dataset):
        assert (again.action_columns, again.state_columns) == (("observation.state",), ("action",))
        assert again.settings.rate == 5
    assert "data.rate, which is the run's to choose" in caplog.text
    with pytest.raises(UserError, match=r"only data\.\* settings"):
        Dataset.open(root, {"model.width": 8})


def test_inspect_takes_arrays_and_a_mapping_of_labels(tmp_path):
    dataset = Dataset.from_arrays([given(seed) for seed in (0, 1, 2, 0)], 10)
    found = fdjax.inspect(dataset, labels={0: 1, 1: 1, 2: 0, 3: 1}, contact_sheet=tmp_path / "sheet.png")
    assert (found.fit, found.trainable, found.labels.failures) == (True, 2, 1)
    assert [problem.message for problem in found.problems] == ["it is a duplicate of episode 0"]
    with pytest.raises(UserError, match="no label for 4"):
        fdjax.inspect(dataset, labels={})
