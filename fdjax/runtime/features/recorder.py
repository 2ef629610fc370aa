"""A policy's hidden state as one vector for each control step, live or over logged episodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args

import numpy as np
import torch

from ..errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Float

Reduction = Literal["first", "last", "mean"]
Observation = TypeVar("Observation")


class Recorder:
    """Only listens: it changes nothing that the policy computes, and raises nothing into it."""

    def __init__(
        self,
        policy: torch.nn.Module,
        layer: str,
        *,
        position: Reduction = "mean",
        flow_step: Reduction = "last",
        inputs: bool = False,
        axis: int = -1,
    ) -> None:
        """Hook a layer of a policy that runs on one observation at a time.

        Args:
            policy: Any module.
            layer: Its name in `policy.named_modules()`.
            position: How the positions of an action chunk become one: those on all axes but `axis`.
            flow_step: How the layer's calls within one control step become one.
            inputs: Take what goes into the layer. That of the action head is the last hidden state.
            axis: The one with the features; 1 for a convolution.
        """
        layers = dict(policy.named_modules())
        if layer not in layers:
            near = get_close_matches(layer, layers, 5, 0)
            raise UserError(f"The policy has no layer {layer!r}. The nearest names are: {', '.join(near)}.")
        if not {position, flow_step} <= set(get_args(Reduction)):
            raise UserError(
                f"position is {position!r} and flow_step is {flow_step!r}. Choose first, last or mean."
            )
        self._layer, self._position, self._flow_step = layer, position, flow_step
        self._inputs, self._axis = inputs, axis
        self._hook = layers[layer].register_forward_hook(self._hear, with_kwargs=True)
        self.reset()

    def reset(self) -> None:
        """An episode starts: the last one's vector must not stand in for its first."""
        self._heard: list[torch.Tensor] = []
        self._vector: Float[np.ndarray, "feature"] | None = None
        self._mistake = ""

    def read(self) -> Float[np.ndarray, "feature"] | None:
        """Once in every control step, after the policy's call. While a chunk plays, its vector stands.

        None if the layer has not run in this episode, which the monitor takes as a fault.
        """
        if self._mistake:
            raise UserError(f"The layer {self._layer!r} has {self._mistake}.")
        heard, self._heard = self._heard, []
        if heard:
            self._vector = _reduced(torch.stack(heard), self._flow_step).cpu().numpy()
        return self._vector

    def replay(
        self, act: Callable[[Observation], object], observations: Iterable[Observation]
    ) -> Float[np.ndarray, "frame feature"]:
        """A logged episode's vectors. `act` runs the policy, which has been reset, as the live loop does."""
        self.reset()
        vectors = []
        for observation in observations:
            with torch.inference_mode():
                act(observation)
            if (vector := self.read()) is None:
                raise UserError(
                    f"The layer {self._layer!r} does not run when the policy acts, or is called by its "
                    "forward method, which no hook hears. Choose another, such as the action head."
                )
            vectors.append(vector)
        return np.stack(vectors)

    def close(self) -> None:
        self._hook.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hear(self, _: torch.nn.Module, arguments: tuple, named: dict[str, Any], output: Any) -> None:
        tensor = _first_tensor([arguments, named] if self._inputs else output)
        if tensor is None or not -tensor.ndim <= self._axis < tensor.ndim:
            self._mistake = f"no float tensor with an axis {self._axis}. Choose another layer or axis"
            return
        states = tensor.detach().movedim(self._axis, -1)
        if states.ndim > 2 and 1 not in states.shape[:2]:
            self._mistake = f"the shape {tuple(tensor.shape)}. Run the policy on a batch of one"
        elif self._heard and len(self._heard[0]) != states.shape[-1]:
            self._mistake = "features that change in number. Give the axis that holds them"
        else:
            # Copied, since the policy may go on to change the tensor in place.
            positions = states.reshape(-1, states.shape[-1]).to(torch.float32, copy=True)
            self._heard.append(_reduced(positions, self._position))


def _reduced(vectors: torch.Tensor, reduction: Reduction) -> torch.Tensor:
    return vectors.mean(dim=0) if reduction == "mean" else vectors[0 if reduction == "first" else -1]


def _first_tensor(value: Any) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value if value.is_floating_point() and value.numel() else None
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return next((tensor for tensor in map(_first_tensor, parts) if tensor is not None), None)
