"""The stages of training: the plan, the VAE, the latents, the detector and the channels."""
