"""What a threshold can catch, by faults injected into the successes that gave it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from fdjax.data.episodes import Episode
from fdjax.runtime.score.calibration import Calibration, Success, by_task, peak_under, suspects
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.replay import by_fault, replays

_HOSTS = 6
_USUAL_HEIGHT = 2.3
_OVER_MEDIAN = 1.5
_BLIND_BELOW = 0.25
_MOST_LOSS = 0.25
_NAMED = 3


@dataclass(frozen=True)
class Coverage:
    caught: Mapping[str, float]
    """The share of each injected fault that crosses the threshold."""
    blind: bool
    """It catches under a quarter of them all, or outlying successes cost it over a quarter."""

    def __str__(self) -> str:
        weak = [f"{name.replace('_', ' ')} {share:.0%}" for name, share in self.caught.items() if share < 0.8]
        subject = "The threshold is blind: it" if self.blind else "The threshold"
        misses = f" It is weak on these: {', '.join(weak)}." if weak else ""
        share = fmean(self.caught.values())
        return f"{subject} catches {share:.0%} of the injected faults.{misses} Real ones can be subtler."


def coverage_of(
    scorer: BatchScorer, episodes: Sequence[Episode], successes: Sequence[Success], calibration: Calibration
) -> Coverage:
    """The faults go into the successes of middling peak, which are the least likely to be mislabelled."""
    peaks = [peak_under(item, calibration.threshold(item.task)) for item in successes]
    order = sorted(range(len(peaks)), key=peaks.__getitem__)
    middle = order[max(len(order) - _HOSTS, 0) // 2 :][:_HOSTS]
    groups = by_fault(list(replays(scorer, [episodes[place] for place in middle])))

    def caught(rule: Calibration) -> dict[str, float]:
        return {
            fault: fmean(item.is_caught(rule.threshold(item.task)) for item in group)
            for fault, group in groups.items()
        }

    shares, usual = caught(calibration), max(_USUAL_HEIGHT, _OVER_MEDIAN * median(peaks))
    share, possible = fmean(shares.values()), fmean(caught(_lowered(calibration, usual)).values())
    return Coverage(shares, share < _BLIND_BELOW or possible - share > _MOST_LOSS)


def culprits(successes: Sequence[Success], calibration: Calibration) -> str:
    """A clause on the successes that lift the threshold, and the channel that peaks in each."""
    outlying = {
        number
        for task, group in by_task(successes, calibration.per_task).items()
        for number in suspects(group, calibration.threshold(task))
    }
    highest = sorted(successes, key=lambda item: -peak_under(item, calibration.threshold(item.task)))
    clauses = []
    for item in [item for item in highest if item.number in outlying] or highest[:_NAMED]:
        combined = item.under(calibration.threshold(item.task))
        assert combined is not None
        step = int(combined.scores.argmax())
        clauses.append(f"episode {item.number} ({combined.top[step]}, {combined.scores[step]:.3g})")
    return ", ".join(clauses)


def _lowered(calibration: Calibration, usual: float) -> Calibration:
    """To where successes without outliers put a pooled threshold. It has no bound, and is for comparison."""
    thresholds = {
        task: threshold if calibration.band else replace(threshold, height=min(threshold.height, usual))
        for task, threshold in calibration.thresholds.items()
    }
    return replace(calibration, thresholds=thresholds)
