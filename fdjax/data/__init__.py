"""Episodes, labels, the latent cache and training windows."""
