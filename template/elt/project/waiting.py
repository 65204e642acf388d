"""Tries a step again until a conflict with another writer is over."""

import logging
from collections.abc import Callable
from typing import TypeVar

from elt.errors import Conflict
from elt.project import settings

log = logging.getLogger(__name__)
T = TypeVar("T")


def with_retries(
    step: Callable[[], T], *, longest_pause: float = 8, seconds: int | None = None
) -> T:
    """For as long as `lock_wait_seconds`. After that the task's own retries take over."""
    try:
        return step()
    except Conflict as error:
        seconds = settings.number("lock_wait_seconds") if seconds is None else seconds
        log.warning("Waiting up to %s s: %s", seconds, error)
    import tenacity  # it takes longer to import than most steps take

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Conflict),
        wait=tenacity.wait_exponential(max=longest_pause),
        stop=tenacity.stop_before_delay(seconds),
        reraise=True,
    )(step)
