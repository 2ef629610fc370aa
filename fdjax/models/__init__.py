"""Flax NNX modules. Weights are float32; `dtype` is the precision of the arithmetic. No file access."""
