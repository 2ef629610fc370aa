"""`demo`: train, calibrate and evaluate on the simulated sample that ships in the package."""

import logging
from pathlib import Path

from fdjax.commands.calibrate import calibrate
from fdjax.commands.evaluate import Evaluation, evaluate
from fdjax.commands.train import train
from fdjax.config.data import DataSettings
from fdjax.config.loading import Overrides
from fdjax.data.dataset import Dataset
from fdjax.data.labels import own_label
from fdjax.runtime.score.conformal import episodes_needed

SAMPLE = Path(__file__).resolve().parents[1] / "sample"

_ALPHA = 0.05
_log = logging.getLogger(__name__)


def demo(out: str | Path = "fdjax-demo", *, overrides: Overrides | None = None) -> Evaluation:
    """Leaves the run in `out`/run and the report in `out`/report. The same call resumes."""
    folder, rollouts = Path(out), SAMPLE / "rollouts"
    _log.info("1/3: training on successful demonstrations of a simulated SO-101.")
    run = train(SAMPLE / "demos", folder / "run", config="small", overrides=overrides)
    episodes = Dataset(rollouts, DataSettings()).episodes()
    successes = [
        episode.meta.index for episode in episodes if (label := own_label(episode)) and label.success
    ]
    _log.info("2/3: calibrating on %d successful rollouts of a jerky policy.", episodes_needed(_ALPHA))
    calibrate(run, rollouts, alpha=_ALPHA, episodes=successes[: episodes_needed(_ALPHA)])
    _log.info("3/3: evaluating on its other rollouts, some of which fail.")
    return evaluate(run, rollouts, folder / "report")
