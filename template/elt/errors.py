"""Errors whose message holds the cause and the fix."""


class EltError(Exception):
    """Something went wrong that another try may mend."""


class Refused(EltError):
    """The same input would fail the same way, so a task is not retried."""


class Missing(Refused):
    """The source has no such file."""
