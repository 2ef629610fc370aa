"""Run in LeRobot's environment: a small ACT with random weights is recorded live, and logged."""

import numpy as np
import torch
from fdjax_runtime import Recorder
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

IMAGE, STATE = "observation.images.wrist", "observation.state"

config = ACTConfig(
    input_features={
        IMAGE: PolicyFeature(FeatureType.VISUAL, (3, 32, 32)),
        STATE: PolicyFeature(FeatureType.STATE, (2,)),
    },
    output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
    pretrained_backbone_weights=None,
    device="cpu",
    chunk_size=5,
    n_action_steps=3,
    dim_model=32,
    dim_feedforward=32,
    n_encoder_layers=1,
    use_vae=False,
)
shapes = {IMAGE: (3, 1, 1), STATE: (2,), "action": (2,)}
stats = {
    key: {"mean": torch.full(shape, 0.5), "std": torch.full(shape, 0.2)} for key, shape in shapes.items()
}
policy, (prepare, finish) = ACTPolicy(config), make_pre_post_processors(config, dataset_stats=stats)
for part in (policy, prepare, finish):
    part.save_pretrained("policy")

joints = {"dtype": "float32", "shape": (2,), "names": ["pan", "tilt"]}
picture = {"dtype": "image", "shape": (32, 32, 3), "names": ["height", "width", "channels"]}
logged = LeRobotDataset.create(
    "local/logged", 10, {IMAGE: picture, STATE: joints, "action": joints}, root="logged"
)
random = np.random.default_rng(0)
with Recorder(policy, "model.action_head", inputs=True) as recorder:
    for episode in range(2):
        policy.reset()
        recorder.reset()
        vectors = []
        for _ in range(7):
            seen = {
                IMAGE: random.integers(0, 256, (32, 32, 3), np.uint8),
                STATE: random.random(2, np.float32),
            }
            batch = prepare(prepare_observation_for_inference(dict(seen), torch.device("cpu"), "look"))
            action = finish(policy.select_action(batch))[0].numpy()
            vectors.append(recorder.read())
            logged.add_frame(seen | {"action": action, "task": "look"})
        logged.save_episode()
        np.save(f"live{episode}.npy", vectors)
logged.finalize()
