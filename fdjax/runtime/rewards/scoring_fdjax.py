"""The frame scorer: the live monitor, on a dataset as LeRobot reads it."""

from tempfile import TemporaryDirectory

import numpy as np
from lerobot.datasets import LeRobotDataset
from lerobot.rewards.scoring import FrameSignals, SignalDescriptor
from lerobot.utils.constants import ACTION, OBS_STATE

from ..errors import UserError
from ..live.monitor import Monitor
from .configuration_fdjax import FdjaxConfig
from .modeling_fdjax import FdjaxRewardModel, picture_of


class FdjaxScorer:
    name = "fdjax"

    def __init__(self, config: FdjaxConfig) -> None:
        # A dataset's episodes must not join the robot's own logs.
        self._records = TemporaryDirectory()
        self._monitor = Monitor.load(
            config.bundle,
            device=config.device,
            log_only=True,
            follow=False,
            max_pause=np.inf,
            records=self._records.name,
            plugins=config.plugins,
        )
        manifest = self._monitor.manifest
        self.provenance = {"detector": manifest.detector, "calibration": repr(manifest.calibration)}
        self.descriptors = {
            "score": SignalDescriptor("How unlike the demonstrations the frame is.", False),
            "done": SignalDescriptor("Whether the task looks finished.", True),
        }
        if manifest.calibration:
            self.descriptors["alarm"] = SignalDescriptor("Whether the score is above the threshold.", False)
        if "progress" in manifest.members:
            self.descriptors["progress"] = SignalDescriptor("How far the task has come.", True, (0.0, 1.0))

    def score_episode(self, dataset: LeRobotDataset, episode_index: int) -> FrameSignals:
        """At the bundle's rate."""
        monitor, owners, scored = (
            self._monitor,
            np.asarray(dataset.hf_dataset.with_format("numpy")["episode_index"]),
            {},
        )
        for number, row in enumerate(np.flatnonzero(owners == episode_index).tolist()):
            frame = dataset[row]
            if not number:
                monitor.reset(frame["task"])
            pictures = {name: picture_of(frame[name]) for name in dataset.meta.camera_keys}
            verdict = monitor.observe(pictures, frame[OBS_STATE], number / dataset.fps)
            if (broken := verdict if verdict.fault else monitor.act(frame[ACTION])).fault:
                raise UserError(f"Cannot score frame {number} of episode {episode_index}: {broken.reason}")
            if verdict.fresh:
                scored[int(frame["frame_index"])] = verdict
        monitor.end()
        signals = {
            name: np.array([getattr(each, name) for each in scored.values()]) for name in self.descriptors
        }
        return FrameSignals(np.array(list(scored), int), signals)


def make_fdjax_frame_scorer(model: FdjaxRewardModel, *, batch_size: int = 1) -> FdjaxScorer:
    return FdjaxScorer(model.config)
