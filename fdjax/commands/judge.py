"""`judge`: each episode's outcome, and the success rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from fdjax.config.loading import Overrides
from fdjax.data.dataset import DatasetLike
from fdjax.data.demonstrations import policies, without_demonstrations
from fdjax.data.episodes import Episode
from fdjax.data.interventions import was_taken_over
from fdjax.data.labels import BY_MODEL, LabelsLike, read_labels
from fdjax.data.selection import Episodes
from fdjax.errors import UserError
from fdjax.evaluation.curves import Unscored
from fdjax.judging.outcomes import Judge, Signs, signs_of
from fdjax.judging.rates import corrected_rate, judged_rate
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runtime.plugins import Plugins
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.storage.files import digest

_FEWEST_SAMPLED = 5


@dataclass(frozen=True)
class Outcome:
    episode_index: int
    success: bool
    """False also for an episode that cannot be scored."""
    labelled_by: str
    """`model`, or `labels` where the given labels say it."""
    unsure: bool
    reason: str
    task: str
    policy: str


@dataclass(frozen=True)
class SuccessRate:
    success_rate: float
    interval: tuple[float, float]
    """At 95%. Under the basis `judge`, it leaves the judge's errors out."""
    basis: Literal["judge", "labels"]
    count: int
    sampled: int
    """How many labels of the random sample it has."""


@dataclass(frozen=True)
class GroupRate(SuccessRate):
    task: str
    policy: str


@dataclass(frozen=True)
class Judgement(SuccessRate):
    episodes: tuple[Outcome, ...]
    groups: tuple[GroupRate, ...]
    """For each task and policy, if there are several."""
    to_label: tuple[int, ...]
    """What the random sample still lacks, in the order in which it was drawn."""
    unscored: tuple[Unscored, ...]


def judge(
    run: RunLike,
    dataset: DatasetLike,
    *,
    labels: LabelsLike | None = None,
    sample: int = 20,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Judgement:
    """Say which episodes succeeded. It needs no calibration and no label, and reads none of the dataset's.

    It learns from any `labels`. Those of its random `sample` also make the rate's interval valid.
    """
    if sample < _FEWEST_SAMPLED:
        raise UserError(f"--sample is {sample}. Give at least {_FEWEST_SAMPLED} episodes.")
    scorer = BatchScorer(RunFolder.open(run, overrides, plugins).required_camera_model())
    chosen = without_demonstrations(scorer.select(dataset, episodes))
    given = (labels is not None and read_labels(chosen, labels)) or {}
    known, found = {index: label.success for index, label in given.items()}, signs_of(scorer, chosen)
    signs = {index: each for index, each in found.items() if isinstance(each, Signs)}
    # Labelling in this order, and no episode out of turn, keeps the sample random at any size.
    order = sorted(found, key=lambda index: digest("sample", index))
    sampled = {index: known[index] for index in takewhile(known.__contains__, order)}
    others = {index: success for index, success in known.items() if index not in sampled}
    named = list(zip(chosen, policies(chosen), strict=True))

    def taught_by(truths: dict[int, bool]) -> list[Outcome]:
        model = Judge(signs, truths)
        return [_outcome(each, policy, found[each.meta.index], model, truths) for each, policy in named]

    outcomes = taught_by(known)
    # The judge that the sample corrects must not have learnt from that sample.
    blind = taught_by(others) if sampled else outcomes

    def rate(places: Sequence[int]) -> dict:
        truths = [sampled.get(outcomes[place].episode_index) for place in places]
        count = len(truths) - truths.count(None)
        if valid := count >= min(_FEWEST_SAMPLED, len(places)):
            value, *interval = corrected_rate([blind[place].success for place in places], truths)
        else:
            value, *interval = judged_rate([outcomes[place].success for place in places])
        basis: Literal["judge", "labels"] = "labels" if valid else "judge"
        return vars(SuccessRate(value, (interval[0], interval[1]), basis, len(places), count))

    groups: dict[tuple[str, str], list[int]] = {}
    for place, outcome in enumerate(outcomes):
        groups.setdefault((outcome.task, outcome.policy), []).append(place)
    return Judgement(
        **rate(range(len(outcomes))),
        episodes=tuple(outcomes),
        groups=tuple(
            GroupRate(**rate(places), task=task, policy=policy)
            for (task, policy), places in sorted(groups.items())
            if len(groups) > 1
        ),
        to_label=tuple(index for index in order[:sample] if index not in known),
        unscored=tuple(each for each in found.values() if isinstance(each, Unscored)),
    )


def _outcome(
    episode: Episode, policy: str, signs: Signs | Unscored, model: Judge, known: dict[int, bool]
) -> Outcome:
    index, by = episode.meta.index, BY_MODEL
    if index in known:
        (success, unsure, reason), by = (known[index], False, ""), "labels"
    elif was_taken_over(episode):
        success, unsure, reason = False, False, "A person or a retry took over."
    elif isinstance(signs, Unscored):
        success, unsure, reason = False, True, f"It cannot be scored: {signs.reason}."
    else:
        success, unsure, reason = model.verdict(index)
    return Outcome(index, success, by, unsure, reason, episode.meta.task, policy)
