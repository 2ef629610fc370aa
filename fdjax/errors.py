"""The errors that a user can cause, and fix."""


class UserError(Exception):
    """A mistake or a bad file. The message names the cause and the fix; the command exits with status 2."""


class EpisodeError(UserError):
    """One episode cannot be used. The rest of its dataset may be fine."""
