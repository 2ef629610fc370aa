"""fdjax against PyTorch, eager and compiled, at the same precision and batch."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import jax
import numpy as np
import torch

from fdjax.bench.timing import Timing, race
from fdjax.bench.workloads import Rig
from fdjax.cluster.devices import default_precision
from fdjax.data.dataset import Dataset
from fdjax.data.windows.trajectories import tick_rows
from fdjax.encoders.dinov2 import TrunkShape
from fdjax.runtime.score.conformal import Threshold
from fdjax.runtime.score.pooling import pooled
from fdjax.storage.cache import ArrayCache
from peers import published
from peers.lines import Line, Setup, versus
from peers.reading import recording

GPU = jax.default_backend() == "gpu"
DEVICE = "cuda" if GPU else "cpu"
SECONDS = 4 if GPU else 8
TURN = 0.3 if GPU else 1.0
FAST = {"model_layout": "fast", "model_next_frame_weight": 0}


def variants(build: Callable[[], torch.nn.Module]) -> dict[str, torch.nn.Module]:
    if GPU and not torch.cuda.is_available():
        raise SystemExit("JAX runs on the GPU, but this PyTorch cannot. Install its CUDA build.")
    eager = build().to(DEVICE).eval()
    compiled = copy.deepcopy(eager)
    published.compile_blocks(compiled)
    return {"eager": eager, "torch.compile": compiled}


def finished(work: Callable[[], object]) -> None:
    work()
    if GPU:
        torch.cuda.synchronize()


def inferring(function: Callable[..., object], *inputs: object) -> Callable[[], None]:
    def work() -> None:
        with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, enabled=GPU):
            function(*inputs)

    return partial(finished, work)


def windows(rig: Rig) -> list[torch.Tensor]:
    return [torch.tensor(part, device=DEVICE) for part in rig.windows[:4]]


def world_model(rig: Rig) -> dict[str, torch.nn.Module]:
    return variants(partial(published.WorldModel, rig.run.record.window, rig.run.settings.model))


def scorer(setup: Setup) -> Iterator[Line]:
    batch = 32 if GPU else 2
    rig = setup.rig("paper", batch)
    ours = {
        "published": rig.scorer.call,
        "4 calls": setup.rig("paper", batch, **FAST).scorer.call,
        "1 call": setup.rig("paper", batch, **FAST, score_solver="halfway").scorer.call,
    }
    peers = {name: inferring(model.score, *windows(rig)) for name, model in world_model(rig).items()}
    timings = race(ours | peers, SECONDS, TURN)

    def against(name: str) -> dict[str, Timing]:
        return {"fdjax": timings[name]} | {peer: timings[peer] for peer in peers}

    yield versus("Like for like", f"`paper` scorer, batch {batch}", against("published"), batch)
    for calls in ("4 calls", "1 call"):
        title = f"Fast layout at `paper`'s width and depth, {calls}, batch {batch}"
        yield versus("Different models", title, against(calls), batch)


def train_step(setup: Setup) -> Iterator[Line]:
    batch = 8 if GPU else 1
    rig = setup.rig("paper", batch, train_resident_gb=0.1)
    ours, recipe, inputs = rig.train, rig.run.settings.train, windows(rig)

    def steps(model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
        for _ in range(ours.items // batch):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=GPU):
                loss = model.loss(*inputs)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip, foreach=True)
            optimiser.step()
            optimiser.zero_grad()

    works = {"fdjax": ours.call}
    for name, model in world_model(rig).items():
        optimiser = torch.optim.AdamW(
            model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        works[name] = partial(finished, partial(steps, model.train(), optimiser))
    yield versus(
        "Like for like", f"`paper` train step, batch {batch}", race(works, SECONDS, TURN), ours.items
    )


def trunk(setup: Setup) -> Iterator[Line]:
    for config in ("base",) if GPU else ("small", "base", "paper"):
        batch = 128 if GPU else 8
        rig = setup.rig(config, batch, compute_precision=default_precision())
        shape, images = TrunkShape.of(rig.run.record.trunk), torch.tensor(rig.frames, device=DEVICE)
        peers = variants(partial(published.Trunk, shape))
        works = {"fdjax": rig.trunk.call} | {name: inferring(model, images) for name, model in peers.items()}
        title = f"DINOv2 of `{config}` against transformers, batch {batch}"
        yield versus("Like for like", title, race(works, SECONDS, TURN), batch)


def video_to_alarm(setup: Setup) -> Iterator[Line]:
    """Each new frame costs the recipe one image and one window, so a few of each give its rate."""
    batch = 32 if GPU else 2
    small, paper = setup.rig("small", 128 if GPU else 8), setup.rig("paper", batch)
    episodes = Dataset(recording(setup), small.run.settings.data).episodes()
    frames = sum(len(tick_rows(episode, small.run.settings.model)) for episode in episodes)
    threshold = Threshold.constant([np.ones(1)] * 19, 0.05)

    def ours() -> None:
        with TemporaryDirectory() as empty:
            small.encoder.cache = ArrayCache(Path(empty))
            for scored in small.batch_scorer(episodes):
                threshold.alarms(pooled(scored.reading.levels).scores)

    record, path = paper.run.record, episodes[0].video("wrist").stretch.path
    history, actions, following, _ = windows(paper)

    def recipe(trunk: torch.nn.Module, vae: torch.nn.Module, model: torch.nn.Module) -> None:
        side = record.settings.trunk.image_size
        with av.open(str(path)) as container:
            decoded = islice(container.decode(video=0), 0, 3 * batch, 3)
            images = np.stack(
                [frame.to_ndarray(width=side, height=side, format="rgb24") for frame in decoded]
            )
        latents = vae(trunk(torch.tensor(images, device=DEVICE)))
        (model.score(history, actions, following, latents[:, None]).sum(dim=(1, 2, 3)) > 1).tolist()

    trunks = variants(partial(published.Trunk, TrunkShape.of(record.trunk)))
    vaes = variants(partial(published.VaeEncoder, record.features, record.settings.vae))
    peers = {
        name: inferring(recipe, trunks[name], vaes[name], net) for name, net in world_model(paper).items()
    }
    title = "`small` from video file to alarm, against the published recipe"
    yield versus("Different models", title, race({"fdjax": ours} | peers, SECONDS, TURN), frames, batch)
