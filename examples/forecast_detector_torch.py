"""The evidence of forecast_detector.py in PyTorch, for the robot, where there is no JAX."""

import torch


class Forecast:
    def __init__(self, weights, architecture):
        self.tensors = weights.take_all()  # Under the names that they have in the Flax module.

    def __call__(self, history, actions, target):
        past = self.linear("past", torch.cat(history.unbind(1), dim=-1))
        hidden = past + self.tensors["positions"] + self.linear("actions", actions.flatten())
        return (target - history[:, -1] - self.linear("change", hidden.relu())).square().sum(dim=-1)

    def linear(self, name, x):
        return x @ self.tensors[f"{name}.kernel"] + self.tensors[f"{name}.bias"]
