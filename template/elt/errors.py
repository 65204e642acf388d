"""Errors whose message holds the cause and the fix."""

import errno
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

# In the words of DuckDB and SQLite, whose errors have no number.
NO_ROOM = ("No space left on device", "Disk quota exceeded", "File too large", "or disk is full")


@dataclass(frozen=True)
class Option:
    """An option that a message names. A DAG spells it one way, and the command line another."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is None else f"`{self.name}={self.value!r}`"

    def as_flag(self) -> str:
        flag = f"--{self.name.replace('_', '-')}"
        if self.value is False:
            return f"`{flag.replace('--no-', '--')}`"
        if self.value is None or self.value is True:
            return f"`{flag}`"
        values = [self.value]
        if isinstance(self.value, list):
            values = self.value
        elif isinstance(self.value, dict):
            values = [f"{key}={value}" for key, value in self.value.items()]
        return "`" + " ".join(f"{flag} {_for_shell(str(value))}" for value in values) + "`"


def _for_shell(text: str) -> str:
    return f"${text!r}" if len(text) == 1 and text < " " else shlex.quote(text)


class EltError(Exception):
    """Something went wrong that another try may mend. The message is its arguments, joined."""

    def __str__(self) -> str:
        return "".join(map(str, self.args))

    def with_flags(self) -> str:
        return "".join(p.as_flag() if isinstance(p, Option) else str(p) for p in self.args)

    def advised(self, name: str) -> Any:
        """The value that the message advises for this option, or None."""
        return next((p.value for p in self.args if isinstance(p, Option) and p.name == name), None)


class Conflict(EltError):
    """Another writer, or a quota, stood in the way of this step."""


class Interrupted(EltError):
    """A read has given way to the source's own work, or a migration has overtaken it."""


class Later(Exception):
    """The source has asked for a long wait, which the task spends off its worker."""

    def __init__(self, message: str, until: datetime) -> None:
        super().__init__(message)
        self.until = until


class Refused(EltError):
    """The same input would fail the same way, so a task is not retried."""


class OverLimit(Refused):
    """A source has sent, or asked for, more than a stated limit."""


class NotOurs(Refused):
    """Someone else has made it."""


class Missing(Refused):
    """The source has no such file."""


class Forbidden(Missing):
    """A server answered 403. S3 and CDNs say that of a missing file, and also when access is lost."""


class Ambiguous(Refused):
    """A file can be read in two ways. Another file of its table may decide which is meant."""


class HeldBack(Refused):
    """The file looks wrong, and may be right. `elt status TABLE --accept` loads it."""


class MassDelete(Refused):
    """So many rows have vanished that the source may be broken."""


class BadKey(Refused):
    """The key's column is not there, or does not tell the rows apart."""


class TypeConflict(Refused):
    """No type would hold both the table's values and the new ones."""


class NeedsAdministrator(Refused):
    @classmethod
    def to_run(cls, why: str, statements: list[str]) -> Self:
        return cls("\n  ".join([f"{why} Have an administrator run this there:", *statements]))


class Undone(Refused):
    """`elt undo` has taken this very file back."""


@contextmanager
def explaining_a_full_disk(what: str, advice: str = "Make room on it") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        no_room = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        is_local = type(error).__module__.lstrip("_").startswith(("duckdb", "sql"))
        if not (no_room or (is_local and any(words in str(error) for words in NO_ROOM))):
            raise
        raise EltError(
            f"The disk of {what} is full ({str(error).splitlines()[0]}). {advice}. Then run this again."
        ) from None
