import csv
import json

import pytest
import toy

import fdjax
from fdjax.cli.main import main
from fdjax.errors import UserError


def write_labels(path, labels):
    path.write_text(
        "episode_index,success\n" + "".join(f"{index},{int(won)}\n" for index, won in labels.items())
    )
    return path


def test_without_labels_the_rate_is_the_judges_own(capsys, trained, rollouts):
    assert main(["judge", str(trained), str(rollouts), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    outcomes = [each["success"] for each in found["episodes"]]
    assert [each["episode_index"] for each in found["episodes"]] == list(range(28))
    assert not any(outcomes[24:]) and all(each["reason"] for each in found["episodes"][24:])
    assert found["interval"][0] <= found["success_rate"] == sum(outcomes) / 28 <= found["interval"][1]
    assert found["basis"] == "judge" and {each["labelled_by"] for each in found["episodes"]} == {"model"}
    assert main(["judge", str(trained), str(rollouts)]) == 0
    assert "The judge's own success rate" in capsys.readouterr().out


def test_only_the_sample_that_it_picks_makes_the_interval_valid(tmp_path, trained, rollouts):
    asked = fdjax.judge(trained, rollouts, sample=10).to_label
    others = {index: index < 24 for index in range(28) if index not in asked}
    assert fdjax.judge(trained, rollouts, labels=others).basis == "judge"
    file = write_labels(tmp_path / "labels.csv", {index: index < 24 for index in asked})
    found = fdjax.judge(trained, rollouts, labels=file, sample=10)
    assert (found.basis, found.sampled, found.to_label) == ("labels", 10, ())
    assert found.interval[0] < 24 / 28 < found.interval[1]
    assert {each.episode_index for each in found.episodes if each.labelled_by == "labels"} == set(asked)


def test_a_models_verdicts_calibrate_nothing(tmp_path, run, rollouts):
    rows = "".join(f"{index},1,model\n" for index in range(24))
    (tmp_path / "labels.csv").write_text(f"episode_index,success,labelled_by\n{rows}")
    with pytest.raises(UserError, match="has no label"):
        fdjax.calibrate(run, rollouts, labels=tmp_path / "labels.csv")


def test_compare_decides_for_the_better_policy(tmp_path, capsys, trained, demos, rollouts):
    good = write_labels(tmp_path / "good.csv", dict.fromkeys(range(24), True))
    poor = write_labels(tmp_path / "poor.csv", {index: index % 6 == 0 for index in range(24)})
    found = fdjax.compare(trained, [rollouts, demos], labels=[poor, good])
    (pairing,) = found.pairings
    assert (pairing.better, pairing.successes, pairing.trials) == (str(demos), (4, 24), (28, 24))
    assert found.model_labelled == 4
    assert main(["compare", *map(str, (trained, rollouts, demos, "--labels", poor, good))]) == 0
    assert f"after {pairing.decided_after} trials each" in capsys.readouterr().out
    for datasets, message in (([demos], "No task has"), ([demos, demos], "given twice")):
        with pytest.raises(UserError, match=message):
            fdjax.compare(trained, datasets)


def test_curate_ranks_the_odd_episodes_first_and_lists_the_rest(tmp_path, capsys, trained, rollouts, demos):
    found = fdjax.curate(trained, rollouts, tmp_path / "a", drop=0.15, labels={3: False})
    assert found.episodes[0].episode_index == 3
    assert {each.episode_index for each in found.episodes[1:5]} == set(range(24, 28))
    assert all(each.frame >= 20 and each.reason for each in found.episodes[1:5])
    assert json.loads(found.list_path.read_text()) == [index for index in range(24) if index != 3]
    assert main(["curate", str(trained), str(demos), "--out", str(tmp_path / "b")]) == 0
    assert "lerobot-train" in capsys.readouterr().out
    with (tmp_path / "b/ranking.csv").open(encoding="utf-8-sig") as file:
        oddness = [float(row["oddness"]) for row in csv.DictReader(file)]
    # Each would be 0 at its own moments, were it not left out.
    assert len(oddness) == 24 and oddness == sorted(oddness, reverse=True) and min(oddness) > 0.2


def test_an_arm_that_never_moves_has_not_succeeded(trained):
    still = toy.episode(0)
    still.states[:], still.actions[:], still.frames[:] = still.states[0], still.states[0], still.frames[0]
    assert not fdjax.judge(trained, toy.in_memory(still, toy.episode(1))).episodes[0].success
