"""Outcomes of whole episodes, success rates, and comparisons of policies."""
