"""The lines of the table, and what every group of them is given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from fdjax.bench.measure import bench_run, bench_settings
from fdjax.bench.timing import Timing
from fdjax.bench.workloads import Rig
from fdjax.cluster.devices import local_mesh
from fdjax.runs.folder import RunFolder
from fdjax.storage.files import digest

Kind = Literal["Like for like", "Different models", "fdjax alone"]


class Line(NamedTuple):
    kind: Kind
    title: str
    result: str
    detail: str


@dataclass(frozen=True)
class Setup:
    work: Path
    lerobot: Path | None
    videos: tuple[Path, ...]

    def rig(self, config: str, batch: int, **overrides: object) -> Rig:
        """Keywords name settings, such as `score_solver`."""
        named = {name.replace("_", ".", 1): value for name, value in overrides.items()}
        settings = bench_settings(config, named | {"compute.batch": batch})
        folder = (
            self.work
            / "runs"
            / digest(settings.model_dump(exclude={"score", "compute", "train", "cluster", "augment"}))
        )
        made = (folder / "channels/memory.safetensors").is_file()
        stored = RunFolder.open(folder).required_camera_model() if made else bench_run(folder, settings)
        return Rig(replace(stored, settings=settings), local_mesh())


def rate(items: float, timing: Timing) -> str:
    """Items a second, and the quartiles."""
    median, low, high = (items / seconds for seconds in (timing.median, timing.high, timing.low))
    form = ",.0f" if median >= 100 else "#.3g"
    return f"{median:{form}} ({low:{form}}-{high:{form}})"


def versus(
    kind: Kind, title: str, timings: Mapping[str, Timing], items: int, peer_items: int | None = None
) -> Line:
    """fdjax is the first of `timings`. The ratio is against the fastest of the others."""
    (name, ours), *peers = timings.items()
    peer_items = peer_items or items
    ratio = items / ours.median / (peer_items / min(timing.median for _, timing in peers))
    rates = [f"{name} {rate(items, ours)}", *(f"{peer} {rate(peer_items, timing)}" for peer, timing in peers)]
    return Line(kind, title, f"{ratio:.{0 if ratio >= 100 else 1 if ratio >= 5 else 2}f}x", "; ".join(rates))
