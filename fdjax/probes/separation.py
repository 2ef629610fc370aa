"""Whether features tell failures from successes, with nothing to gain from length or from the task."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.linear_model import RidgeCV

from fdjax.evaluation.metrics import Estimate, widened_auroc
from fdjax.probes.pool import Rollout
from fdjax.probes.summaries import summarise

Verdict = Literal["go", "no-go", "inconclusive"]

_USEFUL_AUROC = 0.7
_SIGNIFICANCE = 0.01
_LEAST_FAMILIES = 10
_LEAST_PREFIX_SHARE = 0.25
_LEAST_TASK_SIZE = 4
_FOLDS = 5
_SHUFFLES = 199
_RESAMPLES = 1000
_PENALTIES = np.logspace(-3, 2, 11)


@dataclass(frozen=True)
class Separability:
    """Each AUROC compares episodes of one task. None stands where the episodes cannot give a figure."""

    verdict: Verdict
    reason: str
    auroc: float | None
    """Cross-validated by episode, with siblings in one fold."""
    held_out_task_auroc: float | None
    shuffled_auroc: float | None
    """The mean under labels shuffled within each task. Its interval holds 95% of the shuffles."""
    timer_auroc: float | None
    """Of the whole episodes' lengths: what a probe could show without reading anything."""
    equal_length_timer_auroc: float | None
    intervals: dict[str, tuple[float, float] | None]
    p_value: float | None
    """The share of the shuffles that do as well as the true labels."""
    successes: int
    failures: int
    tasks: int
    prefix_share: float
    """The median, over the successes, of the part that the prefix holds."""


@dataclass(frozen=True)
class _Study:
    failed: Bool[np.ndarray, "rollout"]
    tasks: Int[np.ndarray, "rollout"]
    families: Int[np.ndarray, "rollout"]

    @property
    def mixed(self) -> Bool[np.ndarray, "rollout"]:
        """Those whose task has both outcomes."""
        return np.isin(self.tasks, np.intersect1d(self.tasks[self.failed], self.tasks[~self.failed]))

    def counts(self) -> tuple[int, int]:
        """Of the families that can be compared: those with a failure, and those with a success."""
        failed, succeeded = (
            len(set(self.families[self.mixed & side])) for side in (self.failed, ~self.failed)
        )
        return failed, succeeded

    def estimate(self, scores: Float[np.ndarray, "rollout"] | None) -> Estimate | None:
        """With an interval from resampling the families."""
        if scores is None or not self.mixed.any():
            return None
        random, count = np.random.default_rng(0), self.families.max() + 1
        draws = random.multinomial(count, np.full(count, 1 / count), _RESAMPLES)[:, self.families]
        values = _aurocs(scores, self.failed, self.tasks, draws)
        low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
        value = within_task_auroc(scores, self.failed, self.tasks)
        return widened_auroc(Estimate(value=value, low=low, high=high), *self.counts())


def separate(rollouts: Sequence[Rollout]) -> Separability:
    sizes = Counter(rollout.task for rollout in rollouts)
    # An instruction that hardly recurs is no task to compare within.
    tasks = _numbered(item.task if sizes[item.task] >= _LEAST_TASK_SIZE else None for item in rollouts)
    failed = np.array([not rollout.success for rollout in rollouts])
    study = _Study(failed, tasks, _numbered(rollout.family for rollout in rollouts))
    lengths = np.array([len(rollout.vectors) for rollout in rollouts])
    cuts = np.array([lengths[tasks == task].min() for task in range(tasks.max() + 1)])[tasks]
    summaries = summarise([item.vectors[:cut] for item, cut in zip(rollouts, cuts, strict=True)], tasks)
    labels = np.column_stack([failed, *_shuffles(study)])
    seen = _cross_validated(summaries, labels, study, _episode_folds(study))
    unseen = _cross_validated(summaries, labels[:, :1], study, _task_folds(study))
    estimates = {
        "auroc": study.estimate(None if seen is None else seen[:, 0]),
        "held_out_task_auroc": study.estimate(None if unseen is None else unseen[:, 0]),
        "shuffled_auroc": None,
        "timer_auroc": study.estimate(lengths),
        "equal_length_timer_auroc": study.estimate(cuts),
    }
    p_value, share = None, float(np.median((cuts / lengths)[~failed]))
    if seen is not None:
        true, *chance = (within_task_auroc(*pair, tasks) for pair in zip(seen.T, labels.T, strict=True))
        low, high = np.quantile(chance, [0.025, 0.975]).tolist()
        estimates["shuffled_auroc"] = Estimate(value=float(np.mean(chance)), low=low, high=high)
        p_value = (1 + sum(value >= true for value in chance)) / (1 + len(chance))
    verdict, reason = _verdict(estimates["auroc"], estimates["held_out_task_auroc"], p_value, share, study)
    return Separability(
        verdict,
        reason,
        **{name: item["value"] if item else None for name, item in estimates.items()},
        intervals={name: (item["low"], item["high"]) if item else None for name, item in estimates.items()},
        p_value=p_value,
        successes=int((~failed).sum()),
        failures=int(failed.sum()),
        tasks=len(sizes),
        prefix_share=share,
    )


def _verdict(
    seen: Estimate | None, unseen: Estimate | None, p_value: float | None, share: float, study: _Study
) -> tuple[Verdict, str]:
    failures, successes = study.counts()
    if seen is None or p_value is None or min(failures, successes) < _LEAST_FAMILIES:
        return "inconclusive", (
            f"The tasks that have both outcomes hold {failures} failures and {successes} successes, with "
            f"siblings counted once. A verdict takes {_LEAST_FAMILIES} of each."
        )
    if seen["low"] > _USEFUL_AUROC and p_value <= _SIGNIFICANCE:
        reach = "new tasks too" if unseen and unseen["low"] > _USEFUL_AUROC else "tasks like these"
        return "go", f"The AUROC lies above {_USEFUL_AUROC}, so a probe is worth training, for {reach}."
    if share < _LEAST_PREFIX_SHARE:
        return "inconclusive", (
            f"The shortest episodes cut the others to {share:.0%} of a usual success, too early to tell. If "
            "they are false starts, leave them out with --episodes."
        )
    if seen["high"] < _USEFUL_AUROC:
        return (
            "no-go",
            f"The AUROC lies below {_USEFUL_AUROC}. Try another layer, or rely on the world model.",
        )
    return "inconclusive", f"The AUROC may lie on either side of {_USEFUL_AUROC}. More rollouts would tell."


def _cross_validated(
    summaries: Float[np.ndarray, "rollout summary"],
    labels: Bool[np.ndarray, "rollout labelling"],
    study: _Study,
    folds: Int[np.ndarray, "rollout"],
) -> Float[np.ndarray, "rollout labelling"] | None:
    """Ridge regression, which fits all the labellings for the price of one. None if a fold cannot train."""
    scores = np.zeros(labels.shape)
    for fold in np.unique(folds[study.mixed]):
        train = study.mixed & ~np.isin(study.families, study.families[folds == fold])
        if len(set(study.failed[train])) < 2:
            return None
        targets, tasks = labels[train].astype(float), study.tasks[train]
        for task in np.unique(tasks):
            targets[tasks == task] -= targets[tasks == task].mean(axis=0)
        penalties = _PENALTIES * (np.square(summaries[train]).sum(axis=1).mean() or 1)
        reader = RidgeCV(penalties, fit_intercept=False, alpha_per_target=True).fit(summaries[train], targets)
        scores[folds == fold] = reader.predict(summaries[folds == fold]).reshape(-1, labels.shape[1])
    return scores if study.mixed.any() else None


def _episode_folds(study: _Study) -> Int[np.ndarray, "rollout"]:
    """The families, dealt out in the order of their task and their share of failures."""
    sizes = np.bincount(study.families)
    keys = (np.bincount(study.families, values) / sizes for values in (study.failed, study.tasks))
    return np.argsort(np.lexsort(tuple(keys)))[study.families] % _FOLDS


def _task_folds(study: _Study) -> Int[np.ndarray, "rollout"]:
    return np.searchsorted(np.unique(study.tasks[study.mixed]), study.tasks) % (2 * _FOLDS)


def _shuffles(study: _Study) -> Bool[np.ndarray, "shuffle rollout"]:
    random, shuffles = np.random.default_rng(0), np.tile(study.failed, (_SHUFFLES, 1))
    for task in np.unique(study.tasks):
        shuffles[:, study.tasks == task] = random.permuted(shuffles[:, study.tasks == task], axis=1)
    return shuffles


def within_task_auroc(
    scores: Float[np.ndarray, "rollout"],
    failed: Bool[np.ndarray, "rollout"],
    tasks: Int[np.ndarray, "rollout"],
) -> float:
    """Over the pairs of a failure and a success of one task; NaN if there is none."""
    return float(_aurocs(scores, failed, tasks, np.ones((1, len(scores))))[0])


def _aurocs(
    scores: Float[np.ndarray, "rollout"],
    failed: Bool[np.ndarray, "rollout"],
    tasks: Int[np.ndarray, "rollout"],
    copies: Float[np.ndarray, "resample rollout"],
) -> Float[np.ndarray, "resample"]:
    wins, pairs = np.zeros((2, len(copies)))
    for task in np.unique(tasks[failed]):
        failures, successes = (np.flatnonzero((tasks == task) & side) for side in (failed, ~failed))
        successes = successes[np.argsort(scores[successes])]
        counted = np.pad(copies[:, successes].cumsum(axis=1), ((0, 0), (1, 0)))
        below = counted[:, np.searchsorted(scores[successes], scores[failures], "left")]
        not_above = counted[:, np.searchsorted(scores[successes], scores[failures], "right")]
        wins += (copies[:, failures] * (below + not_above) / 2).sum(axis=1)
        pairs += copies[:, failures].sum(axis=1) * counted[:, -1]
    return wins / np.where(pairs, pairs, np.nan)


def _numbered(names: Iterable[object]) -> Int[np.ndarray, "rollout"]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])
