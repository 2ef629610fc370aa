"""Every setting, with the `small` preset's value as its default."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from fdjax.config.compute import ComputeSettings, ScoreSettings
from fdjax.config.data import DataSettings
from fdjax.config.detector import DetectorName, DetectorOptions, PoseSettings, ProbeSettings
from fdjax.config.progress import ProgressSettings
from fdjax.config.section import Section, listed, part_name
from fdjax.config.training import ClusterSettings, DetectorStageSettings, StageSettings
from fdjax.runtime.plugins import is_outside

Preset = Literal["small", "base", "paper"]


class TrunkSettings(Section):
    kind: Annotated[str, part_name("dinov2")] = "dinov2"
    """dinov2, or your own as package.module:Name."""
    weights: str = "facebook/dinov2-small"
    """Its hub id, or a folder with config.json and model.safetensors."""
    image_size: PositiveInt = 112
    """Frames are resized to a square of this side, a multiple of the trunk's patch: 14 for DINOv2."""
    blocks: Annotated[tuple[PositiveInt, ...], BeforeValidator(listed)] = Field((4,), min_length=1)
    """Blocks, counted from 1, whose patch tokens are concatenated. Later ones are not run."""
    final_norm: bool = False
    """Whether each of those passes DINOv2's final LayerNorm. Without it, the last drowns the others."""


class VaeSettings(Section):
    channels: PositiveInt = 16
    """Latent channels per patch."""
    width: PositiveInt = 96
    """Width of the ConvNeXt blocks."""
    depth: NonNegativeInt = 1
    """ConvNeXt blocks in the encoder, and in the decoder."""
    kernel: PositiveInt = 3
    """Side of the depthwise convolution."""
    layer_scale: PositiveFloat = 0.1
    """Where the gain of each ConvNeXt block starts."""
    kl_weight: NonNegativeFloat = 0.003
    """Weight of the KL term."""
    usage_weight: NonNegativeFloat = 0.5
    """Weight of the term that spreads variance over the channels."""
    centred: bool = True
    """Whether each patch's mean is taken out first, so that no channel is spent on what never changes."""
    smooth: bool = True
    """Whether the latents are blurred over neighbouring patches, which calms them under a slight shift."""
    sample_gb: PositiveFloat = 1.0
    """Cap on the half-precision features that the VAE trains on."""


class ModelSettings(Section):
    layout: Literal["fast", "published", "paper"] = "fast"
    """fast: the history passes the blocks once. published: at every call. paper: so, as the authors' code."""
    history: PositiveInt = 4
    """Frames that the model sees."""
    horizon: PositiveInt = 4
    """Steps from the last of those frames to the predicted one."""
    width: PositiveInt = 64
    """Token width."""
    depth: PositiveInt = 2
    """Blocks per camera."""
    flow_depth: PositiveInt = 1
    """Further blocks of the fast layout, which run at every solver call."""
    heads: PositiveInt = 2
    """Attention heads."""
    mlp: PositiveInt = 192
    """Hidden width of the MLPs."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout rate in training."""
    action_depth: NonNegativeInt = 0
    """Transformer layers of the action encoder."""
    action_mlp: NonNegativeInt = 0
    """Hidden width of their MLPs. 0: that of the others."""
    cross_attention: bool = True
    """Whether tokens attend to the actions."""
    modulation: bool = True
    """Whether the pooled action joins the flow time in the global modulation."""
    contrast_weight: NonNegativeFloat = 0.15
    """Weight of the fast layout's term that makes another window's actions forecast worse."""
    next_frame_weight: NonNegativeFloat = 0.0
    """Weight of a second pass that predicts the next frame."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        if self.layout == "paper" and self.width % 3:
            raise ValueError(f"the paper layout needs a width that divides by 3, and {self.width} does not")
        return self


class AugmentSettings(Section):
    retimed_share: float = Field(0.3, ge=0, le=1)
    """Share of the training windows that are sped up, slowed down or paused, as a policy's are."""
    relit_copies: NonNegativeInt = 1
    """Copies of each episode that are embedded in other light and with the camera nudged."""
    noise: NonNegativeFloat = 0.05
    """Deviation of the noise on training latents."""


class Settings(Section):
    preset: Preset = "small"
    """The preset that the other settings start from."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the split, the weights and the batches."""
    detector: DetectorName = "world_model"
    """world_model; logpzo, rnd or nearest; a probe; or package.module:Name, with its detector_options.*."""
    detector_options: DetectorOptions = DetectorOptions()
    data: DataSettings = DataSettings()
    trunk: TrunkSettings = TrunkSettings()
    vae: VaeSettings = VaeSettings()
    vae_train: StageSettings = StageSettings(steps=600, batch=16, learning_rate=3e-3)
    model: ModelSettings = ModelSettings()
    augment: AugmentSettings = AugmentSettings()
    train: DetectorStageSettings = DetectorStageSettings()
    pose: PoseSettings = PoseSettings()
    score: ScoreSettings = ScoreSettings()
    compute: ComputeSettings = ComputeSettings()
    cluster: ClusterSettings = ClusterSettings()
    probe: ProbeSettings = ProbeSettings()
    progress: ProgressSettings = ProgressSettings()

    @property
    def outside_names(self) -> list[str]:
        """The classes from outside fdjax that these settings name."""
        return list(
            filter(is_outside, (self.detector, self.trunk.kind, self.data.reader, *self.score.channels))
        )

    @model_validator(mode="after")
    def _one_kind_of_view(self) -> Self:
        if self.data.cameras and self.data.features:
            raise ValueError("give data.cameras or data.features, not both")
        return self
