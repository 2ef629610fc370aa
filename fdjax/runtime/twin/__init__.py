"""The networks of `fdjax.models` in PyTorch: float32, inference only, over tensors of the same names."""
