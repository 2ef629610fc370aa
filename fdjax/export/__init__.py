"""From JAX weights to a bundle that PyTorch runs. Needs the extra `export`."""
