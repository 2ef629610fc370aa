"""The flow over a future latent, and the detector that runs it backward."""
