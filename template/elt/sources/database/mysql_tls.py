"""TLS to MySQL, from a connection's options as the usual clients spell them."""

import json
import re
import ssl
from typing import Any

from elt.errors import Refused
from elt.project import current_project
from elt.project.connection_formats import Connection, check_security

DISABLED, PREFERRED, REQUIRED, VERIFY_CA, VERIFY_IDENTITY = range(5)
MODES = {
    **dict.fromkeys(["disabled", "disable", "false", "0", "off", "no", "none"], DISABLED),
    **dict.fromkeys(["preferred", "prefer", "allow"], PREFERRED),
    **dict.fromkeys(
        ["required", "require", "skipverify", "trust", "true", "1", "on", "yes"], REQUIRED
    ),
    "verifyca": VERIFY_CA,
    **dict.fromkeys(["verifyidentity", "verifyfull"], VERIFY_IDENTITY),
}
# Names are in lower case, with no `-` or `_`. Each of these, if true, asks for at least that mode.
SWITCHES = {
    **dict.fromkeys(["requiressl", "sslenforce"], REQUIRED),
    **dict.fromkeys(["sslverifycert", "sslverifymode", "verifyservercertificate"], VERIFY_CA),
    **dict.fromkeys(
        ["sslverifyidentity", "sslverifyservercert", "sslcheckhostname"], VERIFY_IDENTITY
    ),
}
MODE_NAMES = ("sslmode", "ssl", "usessl", "tls")
FILES = ("sslca", "sslrootcert", "sslcapath", "sslcert", "sslkey")
OTHERS = ("ssldisabled", "sslkeypassword", "sslcipher", "tlsversion")


def context_for(conn_id: str, connection: Connection) -> tuple[ssl.SSLContext | None, bool]:
    """The context, and whether a server with no TLS must be refused."""
    options = _options(conn_id, connection)
    mode = _mode(conn_id, options)
    if mode == DISABLED:
        return None, False
    file = {name: str(current_project().root / options[name]) for name in FILES if name in options}
    try:
        authority = file.get("sslca") or file.get("sslrootcert")
        context = ssl.create_default_context(cafile=authority, capath=file.get("sslcapath"))
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL makes fail it
        context.check_hostname = mode == VERIFY_IDENTITY
        context.verify_mode = ssl.CERT_REQUIRED if mode >= VERIFY_CA else ssl.CERT_NONE
        if "sslcert" in file or "sslkey" in file:
            context.load_cert_chain(
                file.get("sslcert", ""), file.get("sslkey"), options.get("sslkeypassword", "")
            )
        if "sslcipher" in options:
            context.set_ciphers(options["sslcipher"])
        if "tlsversion" in options:
            named = options["tlsversion"].replace(".", "_").replace(" ", "").split(",")
            context.minimum_version = max(
                context.minimum_version, min(ssl.TLSVersion[n] for n in named)
            )
    except (OSError, KeyError) as error:
        raise Refused(
            f"The TLS options of the connection `{conn_id}` cannot be used ({error}). Check "
            f"{', '.join(file.values()) or 'their values'}."
        ) from None
    return context, mode >= REQUIRED


def _plain(text: object) -> str:
    return re.sub(r"[-_]", "", str(text).lower())


def _options(conn_id: str, connection: Connection) -> dict[str, Any]:
    given = dict(connection.extra)
    if str(given.get("ssl")).lstrip().startswith("{"):  # as Airflow's provider has it
        nested = given.pop("ssl")
        try:
            nested = json.loads(nested) if isinstance(nested, str) else nested
        except ValueError:
            raise Refused(f"`ssl` of the connection `{conn_id}` is not JSON. Correct it.") from None
        if "ca" in nested and "sslmode" not in map(_plain, given):
            nested = {"check_hostname": True, **nested}  # the driver's own default
        given |= {f"ssl_{name}": value for name, value in nested.items()}
    known = {*SWITCHES, *MODE_NAMES, *FILES, *OTHERS}
    check_security(conn_id, Connection("", extra=given), [n for n in given if _plain(n) in known])
    return {
        _plain(n): value
        for n, value in given.items()
        if _plain(n) in known and value not in (None, "")
    }


def _mode(conn_id: str, options: dict[str, Any]) -> int:
    """The strictest that any option asks for."""

    def level(name: str) -> int:
        if (found := MODES.get(_plain(options[name]))) is None:
            raise Refused(
                f"The connection `{conn_id}` has {options[name]!r} for {name}. Set ssl-mode to one of "
                "DISABLED, PREFERRED, REQUIRED, VERIFY_CA and VERIFY_IDENTITY."
            )
        return found

    asked = [level(name) for name in MODE_NAMES if name in options]
    asked += [mode for name, mode in SWITCHES.items() if name in options and level(name)]
    if "ssldisabled" in options and level("ssldisabled"):
        asked.append(DISABLED)
    if "sslmode" not in options:  # as with MySQL's own client
        if options.keys() & {"sslca", "sslrootcert", "sslcapath"}:
            asked.append(VERIFY_CA)
        elif options.keys() & {"sslcert", "sslcipher", "tlsversion"}:
            asked.append(REQUIRED)
    return max(asked, default=PREFERRED)
