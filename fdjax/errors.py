"""The errors that a user can cause, and fix."""

from fdjax.runtime.errors import UserError

__all__ = ["EpisodeError", "UserError"]


class EpisodeError(UserError):
    """One episode cannot be used. The rest of its dataset may be fine."""
