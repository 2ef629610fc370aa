"""A bundle's networks on one device, with NumPy arrays in and out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..bundle.folder import POSE_MODEL, Bundle
from ..errors import UserError
from ..plugins import import_named, is_outside
from ..score.trace import Evidence
from ..score.windows import Window
from .encoder import TrunkModel, VaeEncoder
from .layers import Weights
from .pose_model import PoseModel
from .world_model import WorldModel

if TYPE_CHECKING:
    from jaxtyping import Float


class Network:
    """Changes no setting of torch beyond its own calls: the policy shares the process."""

    def __init__(self, bundle: Bundle, device: str | torch.device = "cpu") -> None:
        self.device, shape = _usable(device), bundle.camera_model.architecture
        # On a stream of its own, a score does not wait for the policy's queue of kernels.
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        with self._running():
            trunk = Weights(bundle.tensors("trunk") if shape.trunk else {}, self.device)
            vae, model = (Weights(bundle.tensors(part), self.device) for part in ("vae", "world_model"))
            self._trunk = TrunkModel(trunk, shape.trunk) if shape.trunk else None
            self._vae = VaeEncoder(vae, shape)
            build = import_named(shape.torch_model) if is_outside(shape.torch_model) else WorldModel
            self._model = build(model, shape)
            pose = Weights(bundle.tensors(POSE_MODEL) if bundle.has(POSE_MODEL) else {}, self.device)
            self._pose = PoseModel(pose) if bundle.has(POSE_MODEL) else None
        for weights in (trunk, vae, model, pose):
            weights.check_spent()

    def embed(self, frames: Sequence[np.ndarray]) -> Float[np.ndarray, "frame rows columns channel"]:
        """Each frame is a prepared image, or the trunk's features of one."""
        with self._running():
            features = (
                self._trunk(self._tensor(frame[None]))
                if self._trunk and frame.dtype == np.uint8
                else self._tensor(frame[None])
                for frame in frames
            )
            return torch.cat(list(map(self._vae, features))).cpu().numpy().copy()

    def evidence(self, window: Window) -> Evidence:
        with self._running():
            inputs = (window.history, window.actions, window.target)
            found = self._model(*map(self._tensor, inputs))
            parts = found if isinstance(found, tuple) else (found, found.new_zeros(len(found)))
            if self._pose is not None and window.pose is not None:
                parts = (*parts, self._pose(self._tensor(window.target), self._tensor(window.pose)))
            return Evidence(*(part.cpu().numpy().copy() for part in parts))

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, device=self.device)

    @contextmanager
    def _running(self) -> Iterator[None]:
        # All three hold for this thread only. The caller may be inside its policy's autocast.
        stream = nullcontext() if self._stream is None else torch.cuda.stream(self._stream)
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False), stream:
            yield


def _usable(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        if device.type in ("cpu", "cuda", "mps"):
            return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"torch cannot use the device {name!r} ({str(error).splitlines()[0][:120]}). Use 'cpu'."
        ) from None
    raise UserError(f"The monitor does not run on {name!r}. Use 'cpu', 'cuda' or 'mps'.")
