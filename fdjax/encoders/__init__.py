"""Frames to latents: the trunks and the VAE."""
