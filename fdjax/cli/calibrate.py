"""`fdjax calibrate`."""

from dataclasses import dataclass

import fdjax
from fdjax.cli.arguments import DatasetArgument, EpisodeIds, LabelsFile, Overrides, PluginNames, RunArgument
from fdjax.errors import UserError


@dataclass
class Calibrate:
    """Set the alarm threshold from successful rollouts of the policy that will be watched."""

    run: RunArgument
    dataset: DatasetArgument
    labels: LabelsFile = None
    all_successful: bool = False
    """State that every episode succeeded."""
    alpha: float = 0.05
    """The share of successes that may raise a false alarm."""
    per_task: bool = False
    """A threshold for each task."""
    band: bool = False
    """A threshold that varies over the episode: the default for a probe. It needs more successes."""
    constant: bool = False
    """One threshold for the whole episode: the default for all but a probe."""
    unperturbed: bool = False
    """Leave out the perturbed rollouts of a contrast set."""
    allow_blind: bool = False
    """Store a threshold even if injected faults show it to be blind."""
    allow_mismatch: bool = False
    """Calibrate even if a camera or a joint is broken, or is not as in training."""
    episodes: EpisodeIds = None
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        if self.band and self.constant:
            raise UserError("Give --band or --constant, not both.")
        result = fdjax.calibrate(
            self.run,
            self.dataset,
            labels=self.labels,
            all_successful=self.all_successful,
            alpha=self.alpha,
            per_task=self.per_task,
            band=self.band if self.band or self.constant else None,
            unperturbed=self.unperturbed,
            allow_blind=self.allow_blind,
            allow_mismatch=self.allow_mismatch,
            episodes=self.episodes,
            overrides=overrides,
            plugins=self.plugins,
        )
        for item in result.thresholds:
            low, high = item.false_alarm_range
            title = "Band height" if result.band else "Threshold"
            title += f" for {item.task!r}" if item.task else ""
            print(
                f"{title}: {item.threshold.height:.4g}, from {item.threshold.count} successes at alpha "
                f"{result.alpha:g}. Its true false-alarm rate lies between {low:.1%} and {high:.1%}, with "
                "90% probability."
            )
            for index in item.suspects:
                print(
                    f"The peak of episode {index} is far above the rest. Watch it: if it failed, calibrate "
                    "again without it, since it raises the threshold."
                )
        if result.coverage:
            print(result.coverage)
