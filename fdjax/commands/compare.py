"""`compare`: which policy is better at each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from fdjax.commands.judge import Outcome, judge
from fdjax.config.loading import Overrides
from fdjax.data.dataset import DatasetLike, source_of
from fdjax.data.labels import BY_MODEL, LabelsLike
from fdjax.errors import UserError
from fdjax.evaluation.curves import Unscored
from fdjax.judging.sequential import duel
from fdjax.runs.folder import RunLike
from fdjax.runtime.plugins import Plugins
from fdjax.runtime.score.conformal import check_alpha


@dataclass(frozen=True)
class Pairing:
    task: str
    policies: tuple[str, str]
    successes: tuple[int, int]
    trials: tuple[int, int]
    evidence: float
    """It decides once it has reached the comparison's `needed`."""
    better: str | None
    decided_after: int | None
    """Trials of each."""


@dataclass(frozen=True)
class Comparison:
    alpha: float
    """The chance, at most, that any pairing of equally good policies is ever decided."""
    needed: float
    pairings: tuple[Pairing, ...]
    model_labelled: int
    """How many of the outcomes are the judge's. The test takes them as true."""
    unscored: tuple[Unscored, ...]
    """They count as failures."""


def compare(
    run: RunLike,
    datasets: Sequence[DatasetLike],
    *,
    labels: Sequence[LabelsLike] = (),
    alpha: float = 0.05,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Comparison:
    """Each of the `datasets` is one policy's, unless its episodes name theirs. `labels` has one for each.

    The test may be run again after every trial, and the trials may stop as soon as it has decided.
    """
    check_alpha(alpha)
    if isinstance(datasets, str) or not isinstance(datasets, Sequence) or not datasets:
        raise UserError("Give a list of datasets.")
    if labels and len(labels) != len(datasets):
        raise UserError(f"Give one labels file for each of the {len(datasets)} datasets, not {len(labels)}.")
    tasks: dict[str, dict[str, list[Outcome]]] = {}
    unscored: list[Unscored] = []
    names = [str(dataset) for dataset in datasets]
    if len({source_of(dataset).location or id(dataset) for dataset in datasets}) < len(datasets):
        raise UserError("A dataset is given twice. Give each once.")
    for place, (dataset, name) in enumerate(zip(datasets, names, strict=True)):
        found = judge(
            run, dataset, labels=labels[place] if labels else None, overrides=overrides, plugins=plugins
        )
        unscored += found.unscored
        name = name if names.count(name) == 1 else f"{name} {place + 1}"
        several = len({outcome.policy for outcome in found.episodes}) > 1
        for outcome in found.episodes:
            policy = (
                (outcome.policy if len(datasets) == 1 else f"{name}: {outcome.policy}") if several else name
            )
            tasks.setdefault(outcome.task, {}).setdefault(policy, []).append(outcome)
    pairs = [(task, *pair) for task, own in sorted(tasks.items()) for pair in combinations(own.items(), 2)]
    if not pairs:
        raise UserError(
            "No task has the rollouts of two policies. Give a dataset for each, with the same task, or name "
            "the episodes' column of policies with --data.policy_column."
        )
    pairings = tuple(_pairing(*pair, alpha / len(pairs)) for pair in pairs)
    judged = sum(
        each.labelled_by == BY_MODEL for own in tasks.values() for trials in own.values() for each in trials
    )
    return Comparison(alpha, len(pairs) / alpha, pairings, judged, tuple(unscored))


def _pairing(
    task: str, first: tuple[str, list[Outcome]], second: tuple[str, list[Outcome]], alpha: float
) -> Pairing:
    a, b = ([outcome.success for outcome in trials] for _, trials in (first, second))
    found, names = duel(a, b, alpha), (first[0], second[0])
    better = None if found.first_is_better is None else names[not found.first_is_better]
    return Pairing(
        task, names, (sum(a), sum(b)), (len(a), len(b)), found.evidence, better, found.decided_after
    )
