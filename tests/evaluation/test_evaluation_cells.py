from dataclasses import replace

import pytest
from made_up import AT_ONE, SUCCESS, entry

from fdjax.data.labels import Label
from fdjax.evaluation import wording
from fdjax.evaluation.assessment import assess


def rollouts(policy, successes, failure_peaks, used_for=None):
    """The successes peak between 0 and 1."""
    peaks = [(number / successes, SUCCESS) for number in range(successes)]
    peaks += [(peak, Label(False)) for peak in failure_peaks]
    return [replace(entry(0, [0, peak], label, used_for=used_for), policy=policy) for peak, label in peaks]


def cells_of(entries, stored=None):
    numbered = [
        replace(item, result=replace(item.result, episode_index=at)) for at, item in enumerate(entries)
    ]
    metrics = assess(numbered, stored).metrics
    return metrics, {cell["policy"]: cell for cell in metrics["cells"]}


def test_each_cell_has_its_own_threshold_or_is_marked():
    entries = rollouts("a", 40, [2, 2, 2, -1]) + rollouts("b", 19, [2]) + rollouts("c", 18, [2])
    metrics, cells = cells_of(entries + rollouts("d", 0, [2]))
    assert [cell["too_few_successes"] for cell in cells.values()] == [False, False, True, True]
    assert [cell["detection_rate"] for cell in cells.values()] == [0.75, 1, None, None]
    assert [cell["false_alarm_rate"] for cell in cells.values()] == [
        pytest.approx(0.05, abs=0.02),
        *[None] * 3,
    ]
    assert (cells["c"]["auroc"], cells["c"]["timer"]["auroc"], cells["d"]["auroc"]) == (1, 0.5, None)
    titles, rows = wording.cell_table(metrics)
    assert [row[titles.index("Detection")].value for row in rows] == ["75.0%", "100.0%", "too few", "too few"]
    assert "2 of 4 rows have fewer than the 19" in wording.cell_note(metrics)


def test_cells_use_the_successes_that_calibrated_but_not_those_that_trained():
    entries = rollouts("a", 20, [2, 0.99], "calibration") + rollouts("b", 20, [2], "training")
    _, cells = cells_of(entries, AT_ONE)
    assert [(cell["successes"], cell["too_few_successes"]) for cell in cells.values()] == [
        (20, False),
        (0, True),
    ]
    assert cells["a"]["detection_rate"] == 1
    assert (cells["a"]["stored"]["detection_rate"], cells["a"]["stored"]["false_alarm_rate"]) == (0.5, None)


def test_one_task_and_policy_make_no_table():
    assert not cells_of(rollouts("a", 3, [2]))[1]
