"""Metrics from stored scores, and the HTML report."""
