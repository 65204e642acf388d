"""A tap's process. Its settings reach it in a file that goes when this process does."""

import json
import os
import re
import subprocess
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, quote_plus

import msgspec
from msgspec import Raw, Struct

from elt.errors import EltError, Missing, Refused
from elt.masking import SHORTEST, masked
from elt.project import connections, current_project, paths
from elt.sources.singer import environment
from elt.sources.singer.catalog import Stream
from elt.wording import some_of

# It is other people's code, so it gets no other connection, and none of the project's secrets.
PASSED_ON = re.compile(r"(?i)PATH|HOME|LANG|LC_\w+|\w+_proxy|SSL_CERT_\w+|\w+_CA_BUNDLE")
SECRET = re.compile(r"(?i)pass|pwd|secret|token|key|credential|auth|header|dsn|sid$")
NO_NUMBER = re.compile(rb'("(?:[^"\\]|\\.)*")|(NaN|-?Infinity)')
IN_A_QUERY = re.compile(r"([?&][\w.%$-]+=)[^\s&'\"]+")  # any of a URL's parameters may be a key
LINES_SHOWN = 12
PIPE_BYTES = 2**20


class Message(Struct, gc=False):
    type: str = ""
    stream: str = ""
    record: Raw = Raw()
    value: Raw = Raw()


_decode = msgspec.json.Decoder(Message).decode


class Tap:
    def __init__(
        self,
        command: str,
        conn_id: str,
        pins: Path,
        renewed: Callable[[Mapping[str, Any], Mapping[str, Any] | None], dict[str, Any]],
    ) -> None:
        """`renewed` keeps the settings that a tap has rewritten, such as a token, and returns the latest."""
        self.command, self.conn_id, self.pins, self.renewed = command, conn_id, pins, renewed
        given = connections.get(conn_id)
        own = {"host": given.host, "port": given.port, "database": given.schema}
        own |= {"user": given.login, "password": given.password}
        self.settings = {name: value for name, value in own.items() if value} | given.extra
        self.state = ""  # as JSON, once `records` has come to its end

    @cached_property
    def streams(self) -> dict[str, Stream]:
        with self._running("--discover") as output:
            said = output.read()
        try:
            listed = json.loads(said[max(said.find(b"{"), 0) :])["streams"]
            return {each.id: each for each in map(Stream, listed)}
        except (ValueError, KeyError, TypeError):
            raise Refused(
                f"{self.command} --discover lists no streams. Choose a tap that does."
            ) from None

    def stream(self, name: str) -> Stream:
        alike = [
            s for s in self.streams.values() if name in (*s.spellings, s.entry.get("table_name"))
        ]
        if found := self.streams.get(name) or (alike[0] if len(alike) == 1 else None):
            return found
        raise Missing(
            f"{self.command} has no stream {name}. It has: {some_of(self.streams, 1000) or 'none'}."
        )

    def records(
        self, stream: Stream, cursor: str, state: str = ""
    ) -> Generator[list[Raw], None, None]:
        """In batches: all of one stream, or those since a state. It raises unless the tap has ended well."""
        wanted, parent = {stream.id: cursor}, stream.parent
        while parent in self.streams and parent not in wanted:
            wanted[parent], parent = "", self.streams[parent].parent
        entries = [
            s.selected(wanted.get(n, ""), is_selected=n in wanted) for n, s in self.streams.items()
        ]
        catalog = json.dumps({"streams": entries})
        files = {"--catalog": catalog} | ({"--state": state} if state else {})
        if "singer-python" in self.pins.read_text("utf-8"):  # its taps may know only the older flag
            files["--properties"] = catalog
        own, known = stream.spellings, {name for s in self.streams.values() for name in s.spellings}
        with self._running(files=files) as output:
            for lines in _in_gulps(output):
                batch = []
                for line in lines:
                    try:
                        message = _decode(line)
                    except msgspec.DecodeError:
                        message = self._mended(line)
                    if message.type == "RECORD" and message.stream in own:
                        batch.append(message.record)
                    elif message.type == "STATE":
                        state = bytes(message.value).decode()
                    elif message.type == "BATCH" or (
                        message.type == "RECORD" and message.stream not in known
                    ):
                        raise Refused(
                            f"{self.command} sends batch files, or a stream that it has not discovered. "
                            f"Take batch_config or stream_maps out of the connection {self.conn_id}."
                        )
                yield batch
        self.state = state

    def _mended(self, line: bytes) -> Message:
        """Taps print stray text, and Python's NaN, which JSON lacks."""
        if not line.lstrip().startswith(b'{"'):
            return Message()
        with suppress(msgspec.DecodeError):
            return _decode(NO_NUMBER.sub(lambda m: m[1] or b'"%b"' % m[2], line))
        raise EltError(f"A message of {self.command} is cut short, so nothing was loaded.")

    @contextmanager
    def _running(self, *flags: str, files: Mapping[str, str] = {}) -> Iterator[IO[bytes]]:
        program = environment.programs(self.pins) / self.command
        if not program.is_file():
            raise Refused(
                f"The packages of {self.pins.name} have no command {self.command}. Correct the DAG."
            )
        settings = self.renewed(self.settings, None)
        with (
            paths.private_scratch() as folder,
            (folder / "log").open("w+", errors="replace") as log,
        ):
            command = [str(program), *flags]
            for flag, text in {"--config": json.dumps(settings), **files}.items():
                (file := folder / f"{flag[2:]}.json").write_text(text, "utf-8")
                command += [flag, str(file)]
            passed = {
                name: value for name, value in os.environ.items() if PASSED_ON.fullmatch(name)
            }
            with subprocess.Popen(
                command,
                bufsize=PIPE_BYTES,
                pipesize=PIPE_BYTES,
                cwd=current_project().root,
                env=passed | {"TMPDIR": str(folder), "TZ": "UTC", "PYTHONUTF8": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            ) as process:
                try:
                    assert process.stdout
                    yield process.stdout
                    process.wait()
                finally:
                    process.kill()
                    latest = settings
                    with suppress(ValueError, OSError):
                        latest = json.loads((folder / "config.json").read_bytes())
                    if latest != settings:
                        self.renewed(self.settings, latest)
            if process.returncode:
                log.seek(0)
                said = "".join(deque(log, LINES_SHOWN))
                raise EltError(
                    f"{self.command} has failed, so nothing of it was loaded. Its settings are the connection "
                    f"{self.conn_id}, and config/{self.pins.name} lists its packages. It said last:\n{_hidden(said, [settings, latest])[-3000:].rstrip()}"
                )


def _in_gulps(output: Any) -> Iterator[list[bytes]]:
    """Taps flush each line. The pause spares them from waking this process each time."""
    while lines := output.read1():
        yield BytesIO(lines if lines.endswith(b"\n") else lines + output.readline()).readlines()
        if len(lines) < PIPE_BYTES // 8:
            time.sleep(0.005)


def _hidden(text: str, settings: Any) -> str:
    for secret in sorted(_secrets(settings), key=len, reverse=True):
        for spelled in (
            secret,
            json.dumps(secret)[1:-1],
            repr(secret)[1:-1],
            quote(secret),
            quote(secret, safe=""),
            quote_plus(secret),
        ):
            text = text.replace(spelled, "***")
    return masked(IN_A_QUERY.sub(r"\1***", text))


def _secrets(value: Any, *, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _secrets(each, is_secret=is_secret or bool(SECRET.search(name)))
    elif isinstance(value, list):
        for each in value:
            yield from _secrets(each, is_secret=is_secret)
    elif is_secret and isinstance(value, str) and len(value) >= SHORTEST:
        yield value
