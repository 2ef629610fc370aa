"""The metrics as tables and sentences, for the page and the terminal alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fdjax.evaluation.assessment import Metrics
from fdjax.evaluation.verdicts import Finding

OUTCOMES: dict[Finding, str] = {
    "unscored": "Not scored",
    "missed": "Missed",
    "false_alarm": "False alarm",
    "detected": "Detected",
    "quiet": "Quiet success",
    "failure": "Failure",
    "success": "Success",
    "excluded": "Not counted",
    "alarm": "Alarm",
    "no_alarm": "No alarm",
    "ranked": "Scored",
}
FIGURES = {
    "detection_rate": ("Detection rate", "{:.1%}"),
    "false_alarm_rate": ("False-alarm rate", "{:.1%}"),
    "early_alarm_rate": ("Alarms before the onset", "{:.1%}"),
    "time_to_alarm": ("Median time to alarm", "{:.1f} s"),
    "balanced_accuracy": ("Balanced accuracy", "{:.3f}"),
    "f1": ("F1", "{:.3f}"),
    "auroc": ("AUROC", "{:.3f}"),
    "equal_length_auroc": ("Equal-length AUROC", "{:.3f}"),
}

_TOO_FEW = "too few"
_SOURCES = {"stored": "stored threshold", "draws": "over draws"}


class Cell(NamedTuple):
    value: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


def cell(figures: Mapping[str, Any], name: str) -> Cell:
    if figures.get(name) is None:
        return Cell("n/a" if name in figures else "")
    form = FIGURES[name][1]
    low, high = map(form.format, figures["intervals"][name])
    return Cell(form.format(figures[name]), "" if low == high else f"{low} to {high}")


def figure_table(metrics: Metrics) -> tuple[list[str], list[tuple[str, list[Cell]]]]:
    """The columns' titles, and a row for each figure that the episodes can give."""
    columns = {_title("Detector", metrics): metrics}
    if metrics["source"] == "stored" and metrics["over_draws"]:
        columns["Detector, over draws"] = metrics["over_draws"]
    columns[_title("Timer", metrics["timer"])] = metrics["timer"]
    rows = [
        (title, [cell(figures, name) for figures in columns.values()])
        for name, (title, _) in FIGURES.items()
        if metrics[name] is not None
    ]
    return list(columns), rows


def cell_table(metrics: Metrics) -> tuple[list[str], list[list[Cell]]]:
    """The columns' titles, and a row for each task and policy."""
    cells = metrics["cells"]
    names = ["task", *(["policy"] if any(item["policy"] for item in cells) else [])]
    rows = []
    for item in cells:
        row = {name.title(): Cell(item[name] or "(none)") for name in names} | {
            "Failures": Cell(f"{item['failures']:,}"),
            "Successes": Cell(f"{item['successes']:,}"),
            "AUROC": cell(item, "auroc"),
            "Equal-length AUROC": cell(item, "equal_length_auroc"),
            "Timer's AUROC": cell(item["timer"], "auroc"),
        }
        for title, name in (("Detection", "detection_rate"), ("False alarms", "false_alarm_rate")):
            row[title] = Cell(_TOO_FEW) if item["too_few_successes"] else cell(item, name)
        if item["stored"]:
            row["Detection, stored"] = cell(item["stored"], "detection_rate")
        rows.append(row)
    return list(rows[0]) if rows else [], [list(row.values()) for row in rows]


def cell_note(metrics: Metrics) -> str:
    cells = metrics["cells"]
    note = "Detection and false alarms are means over thresholds drawn from each row's own successes."
    if few := sum(item["too_few_successes"] for item in cells):
        note += (
            f" Too few successes to calibrate: {few} of {len(cells)} rows have fewer than the "
            f"{metrics['successes_to_calibrate']} that a threshold needs."
        )
    return note + (" Stored: under the run's own threshold." if metrics["source"] == "stored" else "")


def census(metrics: Metrics) -> str:
    counts = metrics["counts"]
    parts = [
        *(
            [counted(counts["failures"], "failure"), counted(counts["successes"], "success", "successes")]
            if metrics["labelled"]
            else ["no labels"]
        ),
        *([f"{counts['excluded']:,} not counted"] if counts["excluded"] else []),
        *([f"{counts['unscored']:,} not scored"] if counts["unscored"] else []),
    ]
    return f"{counted(counts['episodes'], 'episode')}: {', '.join(parts)}"


def threshold_note(metrics: Metrics) -> str:
    """Which threshold gave the episodes' outcomes."""
    threshold = metrics["threshold"]
    if threshold is None:
        return (
            "There is no threshold, and so no alarm: the run is not calibrated. `fdjax calibrate` sets one."
        )
    kind = ("band" if threshold["band"] else "threshold") + (
        " for each task" if threshold["per_task"] else ""
    )
    if threshold["source"] == "stored":
        return f"Alarms come from the run's stored {kind}, at alpha {threshold['alpha']:g}."
    return (
        f"The run is not calibrated. The episodes are shown against a {kind} made from this dataset's own "
        f"successes at alpha {threshold['alpha']:g}, so their outcomes can differ from the figures, which "
        "are means over draws."
    )


def notes(metrics: Metrics) -> list[str]:
    """What a reader must know to take the figures rightly."""
    counts, draws, found = metrics["counts"], metrics["over_draws"], []
    if counts["excluded"]:
        found.append(
            f"Not counted: {counted(counts['excluded'], 'episode')} that the run was trained, scaled or "
            "calibrated on, or siblings of those."
        )
    if counts["not_finite"]:
        found.append(
            f"A score is not finite in {counted(counts['not_finite'], 'episode')}. It ranks above every "
            "other score, and is an alarm under any threshold."
        )
    if not metrics["labelled"]:
        return [
            *found,
            "Without labels there are no metrics: the episodes are ranked, the most unusual first.",
        ]
    if not (counts["failures"] and counts["successes"]):
        found.append("AUROC, F1 and balanced accuracy need both failures and successes.")
    if (area := metrics["alpha_swept_area"]) is not None:
        found.append(
            f"Alpha-swept area: {area:.3f}, under the stored calibration at nine alphas from 0.1 to 0.9. It "
            "is no ROC-AUC: where the calibration holds, a perfect score gets 0.8 and a blind one 0.4."
        )
    if draws:
        found.append(
            f"Over draws: the mean of {draws['draws']} calibrations at alpha {draws['alpha']:g}, each making "
            f"one {'band' if draws['band'] else 'threshold'} from {draws['size']} random successes and "
            "judged on the other episodes."
        )
    else:
        timer = "" if metrics["timer"]["source"] else ", and the timer's threshold,"
        found.append(
            f"Figures over calibration draws{timer} need {metrics['successes_for_draws']} successes that "
            "count. Evaluate more of them, or raise --alpha."
        )
    return found


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _title(name: str, figures: Mapping[str, Any]) -> str:
    return f"{name}, {_SOURCES[figures['source']]}" if figures["source"] else name
