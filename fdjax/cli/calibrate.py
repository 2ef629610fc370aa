"""`fdjax calibrate`."""

from dataclasses import dataclass

import fdjax
from fdjax.cli.arguments import DatasetFolder, EpisodeIds, LabelsFile, Overrides, RunFolder


@dataclass
class Calibrate:
    """Set the alarm threshold from successful rollouts of the policy that will be watched."""

    run: RunFolder
    dataset: DatasetFolder
    labels: LabelsFile = None
    all_successful: bool = False
    """State that every episode succeeded."""
    alpha: float = 0.05
    """The share of successes that may raise a false alarm."""
    per_task: bool = False
    """A threshold for each task."""
    band: bool = False
    """A threshold that varies over the episode. It needs more successes."""
    episodes: EpisodeIds = None

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.calibrate(
            self.run,
            self.dataset,
            labels=self.labels,
            all_successful=self.all_successful,
            alpha=self.alpha,
            per_task=self.per_task,
            band=self.band,
            episodes=self.episodes,
            overrides=overrides,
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
