"""A folder on an SFTP server, as `sftp://CONN_ID@/path`. Only a server whose key is known gets the login."""

import io
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from elt.errors import EltError, Refused
from elt.project import connections, current_project, setup
from elt.project.connection_formats import Connection, as_json, check_security

KNOWN_HOSTS = "config/known_hosts"
EXTRAS = ("host_key", "key_file", "private_key", "private_key_passphrase")
PARTIAL_ENDINGS = (".part", ".filepart", ".partial", ".tmp", ".uploading")
# A file that is younger may still be growing. The server's clock may differ from ours.
YOUNG = timedelta(minutes=10)
QUIET_SECONDS = 3

_open: dict[str, "_FileSystem"] = {}


@dataclass(frozen=True)
class Remote:
    fs: Any
    path: str


def path_of(conn_id: str | None, path: str) -> Remote:
    if not conn_id or not path.startswith("/"):
        raise Refused(
            "Write it like sftp://CONN_ID@/folder/file.csv. The connection has the host and the login."
        )
    connection = connections.get(conn_id)
    known = _open.get(key := as_json(connection))
    if not (known and known.client.get_transport().is_active()):
        _open[key] = _FileSystem(
            connection.host, conn_id=conn_id, connection=connection, skip_instance_cache=True
        )
    return Remote(_open[key], path)


def whole_files(fs: Any, found: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Of a listing, without what is being uploaded."""
    found = {
        p: each
        for p, each in found.items()
        if not (p.endswith(PARTIAL_ENDINGS) or Path(p).name.startswith("."))
    }
    for path in [path for path, each in found.items() if each["type"] == "link"]:
        with suppress(FileNotFoundError):
            found[path] = fs.info(path)
    young = [path for path, each in found.items() if datetime.now(UTC) - each["mtime"] < YOUNG]
    time.sleep(QUIET_SECONDS if young else 0)
    for path in young:
        before = found.pop(path)
        with suppress(FileNotFoundError):
            if all(fs.info(path)[part] == before[part] for part in ("mtime", "size")):
                found[path] = before
    return found


class _UnknownHost(paramiko.MissingHostKeyPolicy):
    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        raise paramiko.BadHostKeyException(hostname, key, key)


class _FileSystem(SFTPFileSystem):
    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path  # fsspec would cut a name at its # or ?

    def _connect(self) -> None:
        conn_id, given = self.ssh_kwargs["conn_id"], self.ssh_kwargs["connection"]
        check_security(conn_id, given, EXTRAS)
        logging.getLogger("paramiko").setLevel(logging.CRITICAL)
        port, self.client = given.port or 22, paramiko.SSHClient()
        name = given.host if port == 22 else f"[{given.host}]:{port}"
        self.client.set_missing_host_key_policy(_UnknownHost())
        if (file := current_project().root / KNOWN_HOSTS).exists():
            self.client.get_host_keys().load(str(file))
        if entry := given.extra.get("host_key") and paramiko.hostkeys.HostKeyEntry.from_line(
            f"{name} {given.extra['host_key']}"
        ):
            self.client.get_host_keys().add(name, entry.key.get_name(), entry.key)
        try:
            self.client.connect(
                given.host,
                port,
                given.login,
                given.password,
                _key(conn_id, given),
                timeout=30,
                allow_agent=False,
                look_for_keys=False,
            )
        except paramiko.BadHostKeyException as error:
            state = (
                "is not known"
                if error.key == error.expected_key
                else "has changed, so someone may be posing as it"
            )
            raise Refused(
                f"The key of the server {name} {state}. Ask its owner whether the fingerprint is {error.key.fingerprint}. "
                f"If it is, put this line in {KNOWN_HOSTS}, in place of any other for that server:\n"
                f"{name} {error.key.get_name()} {error.key.get_base64()}"
            ) from None
        except paramiko.AuthenticationException:
            raise Refused(
                f"{name} does not let {given.login} log in. Check the connection {conn_id}."
            ) from None
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise Refused(
                f"{name} offers only algorithms that are no longer safe, such as ssh-rsa with SHA-1: {error}. "
                "Ask its owner to turn on a newer one, such as rsa-sha2-256 or ssh-ed25519."
            ) from None
        except (paramiko.SSHException, OSError, EOFError) as error:
            advice = (
                setup.localhost_advice(given.host)
                or f"Check the connection {conn_id} and the network."
            )
            raise EltError(f"Cannot reach {name}: {error}. {advice}") from None
        self.ftp = self.client.open_sftp()
        self.ftp.get_channel().settimeout(120)


def _key(conn_id: str, given: Connection) -> paramiko.PKey | None:
    text, file = given.extra.get("private_key"), given.extra.get("key_file")
    if not (text or file):
        return None
    with suppress(OSError):
        text = text or (current_project().root / Path(file or "").expanduser()).read_text()
        for kind in (paramiko.Ed25519Key, paramiko.RSAKey, paramiko.ECDSAKey):
            with suppress(paramiko.SSHException, ValueError):
                return kind.from_private_key(
                    io.StringIO(text), given.extra.get("private_key_passphrase") or given.password
                )
    raise Refused(
        f"Cannot read the key of {conn_id}. Check its private_key or key_file, and its private_key_passphrase."
    )
