"""The error that a user can cause, and fix. It is here because the runtime imports nothing else of fdjax."""


class UserError(Exception):
    """A mistake or a bad file. The message names the cause and the fix; a command exits with status 2."""
