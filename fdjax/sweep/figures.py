"""The figures that a point is judged by. No loss is among them: losses do not compare across VAEs."""

from typing import Literal

Measure = Literal["detection", "validate"]
RankBy = Literal[
    Measure,
    "detection_rate",
    "auroc",
    "equal_length_auroc",
    "balanced_accuracy",
    "counterfactual_accuracy",
    "fault_auroc",
    "faults_detected",
]
Figures = dict[str, float | None]
"""None stands where the episodes cannot give a figure."""

FIGURES: dict[Measure, tuple[str, ...]] = {
    "detection": (
        "detection_rate",
        "auroc",
        "equal_length_auroc",
        "balanced_accuracy",
        "false_alarm_rate",
        "time_to_alarm",
    ),
    "validate": ("counterfactual_accuracy", "fault_auroc", "faults_detected"),
}


def measure_of(rank_by: str) -> Measure:
    return next(measure for measure, names in FIGURES.items() if rank_by in (measure, *names))


def ranking_order(rank_by: str) -> list[str]:
    """The figure that ranks, then those that break ties. Higher is better in all."""
    usual = FIGURES[measure_of(rank_by)][:2]
    return list(dict.fromkeys(usual if rank_by in FIGURES else (rank_by, *usual)))
