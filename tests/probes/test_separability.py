import json
from dataclasses import replace

import hidden
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.cli.main import main
from fdjax.probes.separation import separate, within_task_auroc


def test_the_command_says_go_where_failures_show(capsys, labelled):
    assert main(["separability", str(labelled), "--features", "hidden", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["verdict"], result["failures"], result["held_out_task_auroc"]) == ("go", 12, None)
    assert result["intervals"]["auroc"][0] < result["auroc"] == 1
    assert result["intervals"]["shuffled_auroc"][0] < 0.5 < result["intervals"]["shuffled_auroc"][1]


def test_the_command_prints_a_table_or_one_refusal(capsys, trials):
    command = ["separability", str(trials), "--features", "hidden", "--episodes"]
    assert main([*command, "30:36"]) == 0
    assert (
        "Verdict: inconclusive. The tasks that have both outcomes hold 2 failures" in capsys.readouterr().out
    )
    assert main([*command, "0:9"]) == 2
    assert "All 9 episodes succeeded" in capsys.readouterr().err


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_noise_gets_no_go_although_the_timer_is_perfect(seed):
    result = separate(hidden.rollouts(120, signal=0, seed=seed))
    assert (result.verdict, result.timer_auroc, result.equal_length_timer_auroc) == ("no-go", 1, 0.5)


def test_what_shows_only_after_every_success_has_ended_or_names_the_task_does_not_count():
    rollouts = hidden.rollouts(90, signal=0)
    rollouts = [
        replace(item, task="hard") if not item.success and i % 9 else item for i, item in enumerate(rollouts)
    ]
    rollouts[1:12:3] = [replace(item, task="hard") for item in rollouts[1:12:3]]
    for item in rollouts:
        item.vectors[25:] += 5
        item.vectors[:, 1] += 5 * (item.task == "hard")
    assert separate(rollouts).verdict != "go"


def test_siblings_cannot_vouch_for_each_other():
    random = np.random.default_rng(0)
    originals = [
        replace(item, vectors=random.standard_normal((1, 40)).repeat(2, 0)) for item in hidden.rollouts(36, 0)
    ]
    assert separate([item for item in originals for _ in range(4)]).auroc < 0.7


def test_a_sign_that_differs_between_tasks_does_not_carry_to_a_new_one():
    rollouts = hidden.rollouts(90, signal=0)
    for item in rollouts:
        item.vectors[:, int(item.task[-1])] += (-2 if item.success else 2) * (item.task == "task 0")
        item.vectors[:, 2] += (-2 if item.success else 2) * (item.task == "task 1")
    result = separate(rollouts)
    assert result.auroc == 1 and result.held_out_task_auroc < result.auroc


def test_a_false_start_does_not_turn_a_signal_into_a_no_go():
    rollouts = hidden.rollouts(90, signal=3, tasks=1)
    rollouts[1] = replace(rollouts[1], vectors=rollouts[1].vectors[:2])
    result = separate(rollouts)
    assert result.verdict == "inconclusive" and "false starts" in result.reason


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 2)), min_size=1, max_size=20))
def test_the_auroc_counts_the_pairs_within_a_task(rows):
    pairs = [
        (high > low) + (high == low) / 2
        for high, failed, task in rows
        for low, other, same in rows
        if failed and not other and task == same
    ]
    found = within_task_auroc(*map(np.array, zip(*rows, strict=True)))
    assert found == pytest.approx(np.mean(pairs) if pairs else np.nan, nan_ok=True)
