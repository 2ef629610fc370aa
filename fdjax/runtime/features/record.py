"""`fdjax-robot record`: a LeRobot dataset, replayed through a LeRobot policy to record its hidden states."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.factory import get_policy_class, make_pre_post_processors

from ..errors import UserError
from .recorder import Recorder
from .side_files import save_features

if TYPE_CHECKING:
    from jaxtyping import Float

# LeRobot downloads into the dataset whatever it finds missing there. No repository can have this name.
_NO_REPOSITORY = "-"


def record(
    checkpoint: str, dataset: Path, out: Path, name: str, device: str, hook: Callable[[Any], Recorder]
) -> Path:
    """`hook` makes the recorder for the loaded policy. Gives the folder of the side files."""

    def episodes() -> Iterator[tuple[int, Float[np.ndarray, "_frame feature"]]]:
        frames, (policy, prepare) = _open_dataset(dataset), _load_policy(checkpoint, device)

        def act(row: int) -> None:
            frame = frames[row]
            seen = {key: value[None] for key, value in frame.items() if key.startswith("observation.")}
            try:
                policy.select_action(
                    prepare(seen | {"task": frame["task"], "robot_type": frames.meta.robot_type or ""})
                )
            except (KeyError, RuntimeError, ValueError) as error:
                raise UserError(
                    f"The policy cannot act on {dataset} ({error!r}). It takes "
                    f"{', '.join(policy.config.input_features)}, and the dataset has {', '.join(seen)}."
                ) from None

        owners = np.asarray(frames.hf_dataset.with_format("numpy")["episode_index"])
        with hook(policy) as recorder:
            for index in np.unique(owners).tolist():
                print(f"Replaying episode {index}.", file=sys.stderr)
                policy.reset()
                prepare.reset()
                torch.manual_seed(index)
                yield index, recorder.replay(act, np.flatnonzero(owners == index).tolist())

    return save_features(dataset, out, name, episodes())


def _open_dataset(root: Path) -> LeRobotDataset:
    try:
        return LeRobotDataset(_NO_REPOSITORY, root, video_backend="pyav")
    except Exception as error:  # LeRobot and the libraries under it fail with types of their own.
        raise UserError(
            f"LeRobot cannot read {root} ({type(error).__name__}). It must be a whole dataset, in the format "
            "of the installed LeRobot; `fdjax inspect` names what is missing."
        ) from None


def _load_policy(checkpoint: str, device: str) -> tuple[Any, Any]:
    """With the steps that prepare its observations."""
    try:
        config = PreTrainedConfig.from_pretrained(checkpoint)
        config.device = device
        policy = get_policy_class(config.type).from_pretrained(checkpoint, config=config)
        placed = {"device_processor": {"device": device}}
        return policy, make_pre_post_processors(config, checkpoint, preprocessor_overrides=placed)[0]
    except Exception as error:  # The same.
        raise UserError(
            f"LeRobot cannot load the policy {checkpoint} on {device} ({error!r}). Give the folder or the "
            "hub id that --policy.path takes."
        ) from None
