"""`curate`: a run's own demonstrations, ranked by what never saw them."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa

from fdjax.config.loading import Overrides
from fdjax.data.dataset import DatasetLike
from fdjax.data.labels import LabelsLike, failures
from fdjax.data.selection import Episodes
from fdjax.errors import UserError
from fdjax.judging.oddness import Oddity, oddities
from fdjax.progress.table_files import check_ranking_folder, write_ranking
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runtime.plugins import Plugins
from fdjax.scoring.batch_scorer import BatchScorer


@dataclass(frozen=True)
class Curated:
    ranking_path: Path
    list_path: Path | None
    """None if no episode is kept."""
    episodes: tuple[Oddity, ...]
    """The worst first."""
    kept: tuple[int, ...]


def curate(
    run: RunLike,
    dataset: DatasetLike,
    out: str | Path,
    *,
    drop: float = 0.1,
    labels: LabelsLike | None = None,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Curated:
    """Write ranking.csv into the folder `out`, and episodes.txt with all but the worst share `drop`.

    Labelled failures and episodes that cannot be read come first, and are dropped besides that share.
    """
    if not 0 <= drop < 1:
        raise UserError(f"--drop is {drop}. Give a share from 0 to below 1: for a tenth, 0.1.")
    scorer = BatchScorer(RunFolder.open(run, overrides, plugins).required_camera_model())
    chosen = scorer.select(dataset, episodes)
    check_ranking_folder(Path(out), chosen[0].dataset.root)
    ranked = sorted(oddities(scorer, chosen, failures(chosen, labels)), key=Oddity.order)
    sound = [item.episode_index for item in ranked if item.oddness is not None]
    kept = set(sound[round(drop * len(sound)) :])
    rows = [
        {"rank": rank, "kept": item.episode_index in kept} | asdict(item)
        for rank, item in enumerate(ranked, 1)
    ]
    return Curated(
        *write_ranking(Path(out), pa.Table.from_pylist(rows), kept), tuple(ranked), tuple(sorted(kept))
    )
