"""The flags of `--reward_model.type=fdjax`."""

from dataclasses import dataclass, field

from lerobot.configs import RewardModelConfig


@RewardModelConfig.register_subclass("fdjax")
@dataclass
class FdjaxConfig(RewardModelConfig):
    # The folder that `fdjax export` wrote.
    bundle: str = ""
    # The outside code that the bundle may import.
    plugins: list[str] = field(default_factory=list)
