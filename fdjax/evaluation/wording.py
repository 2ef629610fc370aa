"""The metrics as tables and sentences, for the page and the terminal alike."""

from collections.abc import Mapping
from itertools import zip_longest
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

MEANINGS = {
    "detection_rate": "The share of failures with an alarm at or after the onset, where things went wrong.",
    "false_alarm_rate": "The share of successes with any alarm.",
    "early_alarm_rate": "The share of failures alarmed before anything went wrong. That is no detection.",
    "time_to_alarm": "From the onset to the alarm, over the detected failures.",
    "balanced_accuracy": "The mean of the detection rate and the share of quiet successes. 0.5 is guessing.",
    "f1": "The harmonic mean of the detection rate and the share of alarms that are true. 1 is perfect.",
    "auroc": "The chance that a failure scores above a success, whatever the threshold. 0.5 is guessing.",
    "equal_length_auroc": "The same with all episodes cut to one length, which then gives no failure away.",
}

_GOOD, _POOR, _WIDEST = 0.9, 0.7, 0.3
_FEWEST_SUCCESSES = 10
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


def meaning_of(title: str) -> str:
    return next(MEANINGS[name] for name, figure in FIGURES.items() if figure[0] == title)


def count_of(metrics: Metrics, name: str, figures: Mapping[str, Any] | None = None) -> str:
    """A headline rate, or that of one mode's `figures`, as a number of episodes."""
    figures, sides = figures or metrics, {"detection_rate": "failures", "false_alarm_rate": "successes"}
    if name not in sides or figures[name] is None:
        return ""
    total = figures.get(sides[name], metrics["counts"][sides[name]])
    about = "about " * (metrics["source"] == "draws")
    return f"{about}{round(figures[name] * total):,} of {total:,} {sides[name]}"


def conclusion(metrics: Metrics) -> str:
    """Whether the detector is good enough, in a sentence."""
    detected, false = metrics["detection_rate"], metrics["false_alarm_rate"]
    if detected is None or false is None:
        lacking = (
            "a threshold"
            if metrics["counts"]["failures"] and metrics["counts"]["successes"]
            else "labelled successes and failures"
        )
        return f"It takes {lacking} to say whether the detector is good enough."
    low, high = metrics["intervals"]["detection_rate"]
    alpha = metrics["threshold"]["alpha"]
    if metrics["intervals"]["false_alarm_rate"][0] > alpha:
        grade = f"Not good enough, with more false alarms than the {alpha:.0%} that it was calibrated for"
    elif high > _POOR and (high - low > _WIDEST or metrics["counts"]["successes"] < _FEWEST_SUCCESSES):
        grade = "Too few labelled episodes to say whether the detector is good enough"
    elif detected < _POOR:
        grade = "Not good enough to rely on"
    elif detected <= (metrics["timer"]["detection_rate"] or 0):
        grade = "Not shown to be good enough, since a timer does as well on these episodes"
    else:
        grade = (
            "Good enough to guard with"
            if detected >= _GOOD
            else "Useful, but not good enough to work unwatched"
        )
    caught, stopped = count_of(metrics, "detection_rate"), count_of(metrics, "false_alarm_rate")
    return f"{grade}: it catches {caught}, and stops {stopped}."


def expectation(metrics: Metrics) -> str:
    """Which of the figures a robot will show."""
    if metrics["detection_rate"] is None:
        return ""
    now, drawn, bar = (
        cell(metrics, "detection_rate"),
        metrics["over_draws"],
        f"Good enough means {_GOOD:.0%} or more.",
    )
    if metrics["source"] == "draws":
        return f"Once it is calibrated, expect it to catch {now} of such failures. {bar}"
    again = f" After a new calibration, expect {cell(drawn, 'detection_rate')}." if drawn else ""
    return f"With its stored threshold, expect it to catch {now} of such failures.{again} {bar}"


def alpha_table(metrics: Metrics) -> list[tuple[Any, ...]]:
    """Each alpha, the successes that it needs, and its detection and false-alarm rates over draws."""
    if not metrics["over_draws"]:
        return []
    own = metrics["over_draws"] | {"successes_to_calibrate": metrics["successes_to_calibrate"]}
    return [
        (
            row["alpha"],
            row["successes_to_calibrate"],
            *(
                Cell("too few successes") if row["false_alarm_rate"] is None else cell(row, name)
                for name in ("detection_rate", "false_alarm_rate")
            ),
        )
        for row in sorted([own, *metrics["other_alphas"]], key=lambda row: row["alpha"])
    ]


def worst_modes(metrics: Metrics) -> list[tuple[Metrics, Metrics | None]]:
    """Each with the timer's figures, the least detected first."""
    pairs = zip_longest(metrics["by_mode"], metrics["timer"]["by_mode"][: len(metrics["by_mode"])])
    return sorted(pairs, key=lambda pair: (pair[0]["detection_rate"], -pair[0]["failures"]))


def area_note(metrics: Metrics) -> list[str]:
    """For comparing probes with published ones."""
    if (area := metrics["alpha_swept_area"]) is None:
        return []
    return [f"Alpha-swept area: {area:.3f}. SAFECAST's metric also judges the calibration, and is no AUROC."]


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
    unlabelled = counts["episodes"] - sum(
        counts[name] for name in ("failures", "successes", "excluded", "unscored")
    )
    parts = [
        *(
            [counted(counts["failures"], "failure"), counted(counts["successes"], "success", "successes")]
            if metrics["labelled"]
            else ["no labels"]
        ),
        *([f"{unlabelled:,} without a label"] if metrics["labelled"] and unlabelled else []),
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
