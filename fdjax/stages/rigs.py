"""The robot that a run is for, and the statistics of each rig where there are many."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

from pydantic import TypeAdapter

from fdjax.config.settings import Settings
from fdjax.data.episodes import Episode
from fdjax.data.rigs import typical_robot, unlike
from fdjax.data.robot import check_robot, describe_robot, too_slow
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.runtime.score.robot import RobotSpec
from fdjax.stages.selection import Selection
from fdjax.stages.survey import Demonstration
from fdjax.storage.cache import JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest

_EPISODES_PER_RIG = 20
_CHECKED_EPISODES = 200


def one_rig(selection: Selection, groups: Sequence[Sequence[Episode]], settings: Settings) -> RobotSpec:
    """Refuses a dataset whose joints or units plainly differ from the others'."""
    robot = describe_robot(
        [item.episode for item in selection.trained], settings.data, settings.model.horizon
    )
    for group in groups:
        check_robot(robot, group, max(_CHECKED_EPISODES // len(groups), 3))
    return robot


def many_rigs(selection: Selection, settings: Settings) -> tuple[RobotSpec, dict[str, RobotSpec], Selection]:
    """The typical robot, each dataset's own by its name, and the selection without other robots."""
    datasets: dict[str, list[Demonstration]] = defaultdict(list)
    for item in selection.trained:
        datasets[item.episode.dataset.name].append(item)
    cache, form = JsonCache(cache_root() / "rigs"), TypeAdapter(RobotSpec)
    rigs, reasons = {}, {}
    for name in track(sorted(datasets), "Measuring rigs"):
        sample = sorted(datasets[name], key=lambda item: item.fingerprint)[:_EPISODES_PER_RIG]
        dataset, data, horizon = sample[0].episode.dataset, settings.data, settings.model.horizon
        if too_slow(dataset):
            reasons[name] = f"it has {dataset.info.fps:g} fps, below the model's {data.rate:g} Hz"
            continue
        columns = dataset.action_names, dataset.state_names, dataset.info.fps
        key = digest([item.fingerprint for item in sample], columns, data.action_kind, data.rate, horizon)
        if key not in cache:
            cache.put(key, asdict(describe_robot([item.episode for item in sample], data, horizon)))
        rigs[name] = form.validate_python(cache.get(key))
    if not rigs:
        raise UserError(f"No dataset reaches the model's {settings.data.rate:g} Hz. Lower --data.rate.")
    typical = typical_robot(list(rigs.values()))
    for name, rig in rigs.items():
        if difference := unlike(rig, typical):
            reasons[name] = f"it is of another robot than most: {difference}"
    return (
        typical,
        {name: rig for name, rig in rigs.items() if name not in reasons},
        selection.without_datasets(reasons),
    )
