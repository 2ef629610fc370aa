"""A sweep file to its jobs, after every check that can be made without training."""

from pathlib import Path

from jax.sharding import AbstractMesh

from fdjax.cluster.devices import AXIS
from fdjax.config.detector import PROBES
from fdjax.config.loading import flatten
from fdjax.config.settings import Settings
from fdjax.errors import UserError
from fdjax.runs.folder import CameraModel
from fdjax.runtime.plugins import add_plugins, code_digest, import_named
from fdjax.stages import adaptation
from fdjax.stages.plan import with_parts
from fdjax.storage.files import digest
from fdjax.sweep.figures import measure_of
from fdjax.sweep.file import SweepFile
from fdjax.sweep.folder import Job, Point, SweepPlan
from fdjax.sweep.inputs import InputChecker
from fdjax.sweep.points import expand, invalid
from fdjax.training import tracking
from fdjax.training.loop import check_batch

_NAME_LENGTH = 12


def plan_jobs(sweep: SweepFile, devices: int) -> tuple[SweepPlan, list[Job]]:
    allowed = add_plugins(sweep.plugins)
    parent = adaptation.open_parent(sweep.init, allowed) if sweep.init else None
    measure = measure_of(sweep.rank_by)
    inputs_of = InputChecker(sweep.data, measure, parent)
    # A run may resume with other cluster settings.
    ignored = set() if any(name.startswith("cluster.") for name in sweep.varied) else {"cluster"}
    jobs: dict[str, Job] = {}
    points = []
    for item in expand(sweep, adaptation.inherited(parent) if parent else {}):
        try:
            _check(item.settings, devices, parent)
            inputs = inputs_of(item.settings)
        except UserError as error:
            raise invalid(item.case, item.values, error) from None
        # Without the defaults, a setting that a later version adds changes no name.
        name = _name(
            item.trained.model_dump(mode="json", exclude_defaults=True, exclude=ignored),
            inputs.train,
            *_outside_code(item.settings),
        )
        scoring = item.settings.score.model_dump(mode="json", exclude={"channels"})
        point = Point(
            name=_name(name, scoring, inputs.dev, measure, sweep.alpha),
            job=name,
            case=item.case,
            values=item.values,
            scoring=flatten({"score": scoring}),
        )
        points.append(point)
        jobs[name] = Job(
            name=name,
            directory=Path.cwd(),
            data=sweep.data,
            measured=inputs.dev_episodes,
            settings=item.trained,
            measure=measure,
            alpha=sweep.alpha,
            points=(*(jobs[name].points if name in jobs else ()), point),
        )
    return SweepPlan(rank_by=sweep.rank_by, axes=tuple(sweep.axes), points=tuple(points)), list(jobs.values())


def _check(settings: Settings, devices: int, parent: CameraModel | None) -> None:
    for section in ("probe",) if settings.detector in PROBES else ("vae_train", "train"):
        check_batch(getattr(settings, section), section, AbstractMesh((devices,), (AXIS,)))
    tracking.check(settings.cluster)
    settings = with_parts(settings)
    if parent:
        adaptation.check_settings(parent, settings)


def _outside_code(settings: Settings) -> list[str]:
    """An edit of a class from outside makes its points new ones."""
    return [code_digest(import_named(name)) for name in settings.outside_names]


def _name(*parts: object) -> str:
    return digest(*parts)[:_NAME_LENGTH]
