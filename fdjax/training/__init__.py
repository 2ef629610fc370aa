"""The compiled kernels, the one training loop and its checkpoints. Knows no model."""
