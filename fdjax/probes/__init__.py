"""Probes of a policy's hidden states (SAFE and SAFECAST): their data, training and separability."""
