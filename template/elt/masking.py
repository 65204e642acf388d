"""Hides secrets in what commands print and log. Airflow does so only for its own loggers."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from elt.airflow import internals

SHORTEST = 5  # as in Airflow. A shorter password would hide ordinary words.
_LOGIN = re.compile(r"(://[^\s:/@]*:)[^\s/@]+@")
_SECRET = re.compile(
    r"(?i)pass(word|wd|phrase)|secret|token|(api|hash|backup|fernet|private|access)_?key(?!_file)|keyfile_dict|alert_url|connection_string"
)


def masked(text: str) -> str:
    """Knows the secrets in the environment, and those of the connections that Airflow has looked up."""
    for secret in _secrets(tuple(os.environ.copy().items())):
        text = text.replace(secret, "***")
    return internals.redacted(_LOGIN.sub(r"\1***@", text))


@contextmanager
def masked_file(path: Path) -> Iterator[int]:
    """A descriptor for programs to write to. Their lines reach the file with no secrets."""
    source, sink = os.pipe()

    def copy() -> None:
        rest = b""
        with os.fdopen(source, "rb", buffering=0) as stream, path.open("a", buffering=1) as file:
            while (read := stream.read(2**16)) or rest:
                lines, end, rest = (rest + read).rpartition(b"\n") if read else (rest, b"", b"")
                with suppress(Exception):  # such as a full disk, which must not block the writer
                    file.write(masked((lines + end).decode(errors="replace")))

    path.touch(0o600)
    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    try:
        yield sink
    finally:
        os.close(sink)
        copier.join(2)  # a program that lives on may keep the pipe open


@lru_cache(1)
def _secrets(environment: tuple[tuple[str, str], ...]) -> list[str]:
    found: set[str] = set()
    for name, value in environment:
        if name.startswith("AIRFLOW_CONN_"):
            found.update(_of_connection(value))
        elif (
            name.startswith(("AIRFLOW_", "ELT_", "DBT_ENV_SECRET"))
            and _SECRET.search(name)
            and not name.endswith("_FILE")
        ):
            found.add(value)
    spelled = {
        spelling
        for each in found
        for spelling in (each, quote(each, safe=""), json.dumps(each)[1:-1])
    }
    return sorted((each for each in spelled if len(each) >= SHORTEST), key=len, reverse=True)


def _of_connection(text: str) -> Iterator[str]:
    try:
        yield from _of_fields(json.loads(text))
    except ValueError:  # a URI
        if login := re.match(r"[^:]+://[^:/]*:(.*)@", text):
            yield from (login[1], unquote(login[1]))
        yield from _of_fields(dict(parse_qsl(text.partition("?")[2])))


def _of_fields(fields: Any) -> Iterator[str]:
    for name, value in fields.items() if isinstance(fields, dict) else ():
        if isinstance(value, dict):
            yield from _of_fields(value)
        elif name == "extra" and isinstance(value, str):
            yield from _of_connection(value)
        elif _SECRET.search(name) and isinstance(value, str):
            yield value
