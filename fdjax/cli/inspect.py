"""`fdjax inspect`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from fdjax.cli.arguments import DatasetArgument, EpisodeIds, LabelsFile, Overrides, PluginNames, joined
from fdjax.cli.output import print_json, print_table

if TYPE_CHECKING:
    from fdjax.commands.inspect import CollectionInspection
    from fdjax.data.inspection.examination import Problem
    from fdjax.data.inspection.summary import Inspection, Joint, View

_TASKS_SHOWN = 5


@dataclass
class Inspect:
    """Say what a dataset or a collection holds, what is wrong with it, and whether it is fit to train on."""

    dataset: DatasetArgument
    episodes: EpisodeIds = None
    camera: Annotated[list[list[str]], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="NAME...")] = field(
        default_factory=list
    )
    """The cameras to look at. Default: all."""
    labels: LabelsFile = None
    contact_sheet: Annotated[Path | None, tyro.conf.arg(metavar="FILE.png")] = None
    """Also write a picture with frames from each camera."""
    quick: bool = False
    """Decode only five episodes of each dataset. The frames of the rest are just counted."""
    config: Annotated[str, tyro.conf.arg(metavar="small|base|paper|FILE")] = "small"
    """The settings that training would have."""
    plugins: PluginNames = ()
    json: bool = False
    """Print JSON."""

    def __call__(self, overrides: Overrides) -> None:
        from fdjax.commands.inspect import CollectionInspection, inspect

        cameras = ",".join(name for names in self.camera for name in names) or None
        result = inspect(
            self.dataset,
            episodes=self.episodes,
            labels=self.labels,
            contact_sheet=self.contact_sheet,
            quick=self.quick,
            config=self.config,
            overrides=joined(overrides, {"data.cameras": cameras}),
            plugins=self.plugins,
        )
        if self.json:
            print_json(result)
            return
        if isinstance(result, CollectionInspection):
            _print_collection(result)
        else:
            _print_dataset(result)
        _print_problems(result.problems, isinstance(result, CollectionInspection))
        if self.contact_sheet:
            print(f"The contact sheet is in {self.contact_sheet}.")
        print(result.verdict)


def _print_dataset(result: "Inspection") -> None:
    rate = f"at {result.fps:g} fps" if result.fps else "at no stated rate"
    print(f"{result.dataset}: {result.format}, {result.episodes} episodes, {result.frames:,} frames {rate}.")
    tasks = [f"{task!r} ({count})" for task, count in result.tasks.items()]
    more = f", and {len(tasks) - _TASKS_SHOWN} more" if len(tasks) > _TASKS_SHOWN else ""
    print(f"Tasks: {', '.join(tasks[:_TASKS_SHOWN]) or 'none named'}{more}.")
    if labels := result.labels:
        from fdjax.evaluation.wording import counted

        print(
            f"Labels, from {labels.source}: {counted(labels.successes, 'success', 'successes')} and "
            f"{counted(labels.failures, 'failure')}, {labels.onsets} with an onset.\n"
        )
    else:
        print("Labels: none.\n")
    if result.views:
        print_table(
            ("Camera", "Pixels", "Readable", "Moves with the arm", "Watched"),
            (
                (
                    key,
                    ", ".join(view.sizes),
                    f"{view.readable} of {result.episodes}",
                    _motion(view),
                    "yes" if key in result.watched else "",
                )
                for key, view in result.views.items()
            ),
        )
        print()
    if result.actions:
        print_table(
            ("Action", "Range", "Kind", "State", "Range"),
            (
                (*_joint(action), action.kind if action else "", *_joint(state))
                for action, state in zip_longest(result.actions, result.states)
            ),
        )
        print()
    for note in result.notes:
        print(note)


def _print_collection(result: "CollectionInspection") -> None:
    print(
        f"{result.dataset}: {len(result.datasets)} readable datasets, {result.episodes:,} episodes, "
        f"{result.frames:,} frames.\n"
    )
    print_table(
        ("Dataset", "Usable", "fps", "Watched", "Moves with the arm", "Actions", "Problems", "Fit"),
        (
            (
                part.dataset,
                f"{part.usable} of {part.episodes}",
                f"{part.fps:g}" if part.fps else "",
                ", ".join(part.watched),
                ", ".join(_motion(part.views[key]) for key in part.watched),
                len(part.actions),
                len(part.problems),
                "yes" if part.fit else "no",
            )
            for part in result.datasets
        ),
    )
    print()
    for part in result.datasets:
        if not part.fit:
            print(f"{part.dataset}: {part.verdict}")


def _print_problems(problems: Sequence["Problem"], named: bool) -> None:
    """Episodes with the same problem share a line."""
    episodes: dict[tuple[str, str, str], list["Problem"]] = defaultdict(list)
    for problem in sorted(problems, key=lambda problem: problem.severity):
        episodes[problem.severity, problem.dataset, problem.message].append(problem)
    for (severity, dataset, message), group in episodes.items():
        ids = [problem.episode_index for problem in group if problem.episode_index is not None]
        files = {problem.file or "" for problem in group}
        where = [severity.capitalize(), dataset if named else "", _ids(ids)]
        where += [file for file in files if len(files) == 1 and file not in message]
        print(f"{', '.join(filter(None, where))}: {message}.")
    if not problems:
        print("No problems found.")


def _ids(ids: Sequence[int]) -> str:
    """As --episodes takes them."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(ids), lambda pair: pair[1] - pair[0])]
    text = ",".join(f"{run[0]}:{run[-1] + 1}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
    return text and f"episode{'s' * (len(ids) > 1)} {text}"


def _motion(view: "View") -> str:
    if view.changing is None:
        return "blank" if view.blank else "unknown"
    return f"{'yes' if view.moves_with_arm else 'no'} ({view.changing:.0%} changes)"


def _joint(joint: "Joint | None") -> tuple[str, str]:
    return (joint.name, f"{joint.low:.4g} to {joint.high:.4g}") if joint else ("", "")
