"""Flax NNX layers. Weights are float32; `dtype` is the precision of the arithmetic."""
