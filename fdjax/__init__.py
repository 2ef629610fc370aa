"""Failure detection for learned robot policies."""
