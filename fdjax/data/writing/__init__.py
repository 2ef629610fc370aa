"""Datasets, scores and videos that fdjax writes."""
