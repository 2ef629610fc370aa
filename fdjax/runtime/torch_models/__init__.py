"""The Flax networks in PyTorch: float32, inference only, over tensors of the same names."""
