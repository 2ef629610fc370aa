"""The detector's examples: the host sends indices, and the devices cut, retime and add noise."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Key, PRNGKeyArray

from fdjax.data.windows.augment import MAX_PACE, retimed_commands
from fdjax.data.windows.batches import numbered_batches
from fdjax.data.windows.pools import Common, Draws, Pools, Share
from fdjax.data.windows.trajectories import Windowing
from fdjax.detectors.protocol import Example
from fdjax.nn.layers import quick_normal
from fdjax.runs.folder import CameraModel
from fdjax.runtime.score.actions import action_features
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.score.windows import Cut, shown_ticks
from fdjax.stages.sharing import own_places
from fdjax.training.feed import Pooled


def window_feed(
    run: CameraModel,
    lengths: Sequence[int],
    read: Callable[[int], Trajectory],
    steps: int,
    retimed_share: float,
    mesh: Mesh,
) -> Pooled:
    """Over trajectories of these `lengths`, which `read` gives by their place."""
    train, shape = run.settings.train, run.record.window
    tick_bytes = 4 * math.prod((shape.cameras, shape.rows, shape.columns, shape.channels))
    room, lead = int(train.resident_gb * 1e9 / tick_bytes), run.windowing.lead
    pools = Pools(lengths, read, lead, room, train.batch, steps, retimed_share, run.settings.seed)
    return Pooled(
        partial(numbered_batches, partial(pools.draws, own_places(train.batch))),
        partial(pools.load, own_places(mesh.size), mesh.size),
        pools.span,
    )


def examples(
    windowing: Windowing, noise: float, pool: tuple[Share, Common], draws: Draws, keys: Key[Array, "batch"]
) -> Example:
    """Within a kernel: this device's."""
    (share, common), model, robot = pool, windowing.model, windowing.robot

    def cut(
        start: Int[Array, ""], first: Int[Array, ""], last: Int[Array, ""], pattern: Int[Array, ""]
    ) -> Cut:
        steps = common.patterns[pattern]
        ticks = jnp.minimum(steps + jnp.maximum(jnp.minimum(start, last - steps[-1]), first), last)
        ahead = ticks[model.history - 1 :]
        commands = retimed_commands(common.commands, ahead, robot, MAX_PACE, first, jnp)
        actions = action_features(commands, common.origins[ahead[0]], np.array(robot.action_scale), jnp)
        return Cut(ticks[shown_ticks(model.history, model.horizon)], actions)

    def example(draw: Draws, key: PRNGKeyArray) -> Example:
        both = jax.vmap(cut)(*draw)
        own = Cut(both.frames[0], both.actions[0])
        window = own.window(share.latents[0, own.frames - share.offset[0]].swapaxes(0, 1))
        if noise:
            # Numbers that no split of a key reaches, so that the detector draws other noise.
            window = window._replace(
                history=_noisy(window.history, noise, jax.random.fold_in(key, 1001)),
                target=_noisy(window.target, noise, jax.random.fold_in(key, 1002)),
            )
        return Example(window, both.actions[1])

    return jax.vmap(example)(draws, keys)


def _noisy(latents: Float[Array, "*shape"], deviation: float, key: PRNGKeyArray) -> Float[Array, "*shape"]:
    return latents + deviation * quick_normal(key, latents.shape)
