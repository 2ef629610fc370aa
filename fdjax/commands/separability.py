"""`separability`: whether a probe on some features is worth training."""

from fdjax.config.loading import Overrides, override
from fdjax.config.settings import Settings
from fdjax.data.dataset import Dataset, DatasetLike
from fdjax.data.demonstrations import without_demonstrations
from fdjax.data.labels import LabelsLike
from fdjax.data.selection import Episodes
from fdjax.errors import UserError
from fdjax.probes.pool import Pool
from fdjax.probes.separation import Separability, separate
from fdjax.runtime.plugins import Plugins, add_plugins


def separability(
    dataset: DatasetLike,
    features: str,
    *,
    labels: LabelsLike | None = None,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Separability:
    """Cross-validate a quick reader of `features`, on prefixes whose length cannot give the outcome away."""
    if other := [name for name in overrides or {} if not name.startswith("data.")]:
        raise UserError(f"--{other[0]} has no effect on separability, which takes data.* settings. Drop it.")
    add_plugins(plugins)
    settings = override(Settings(), {**(overrides or {}), "data.features": [features]})
    chosen = without_demonstrations(Dataset(dataset, settings.data).episodes(episodes))
    rollouts = Pool([chosen], [labels], features).rollouts
    if len({rollout.success for rollout in rollouts}) < 2:
        raise UserError(
            f"All {len(rollouts)} episodes {'succeeded' if rollouts[0].success else 'failed'}, so there is "
            "nothing to tell apart. Give it successes and failures: 30 of each is a good start."
        )
    return separate(rollouts)
