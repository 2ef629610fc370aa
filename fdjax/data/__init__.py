"""Datasets, their episodes and their labels."""
