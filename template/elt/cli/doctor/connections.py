"""The connections that the DAG files name, so that a new clone learns which it lacks."""

import os
import re
from contextlib import suppress

from elt.airflow import internals
from elt.errors import Refused
from elt.project import connections, current_project
from elt.project.connection_formats import parse, variable

PREFIX = variable("")
NAMED = re.compile(
    r"""(?:\bCONNECTION(?:: str)? = |conn_id=|(?:Connection\.get|get_connection|database\.\w+|sync_(?:tables|query|api|tap))\(\s*)["']([\w.-]+)["']"""
    r"|(?:s3|gs|abfs|sftp)://([\w.-]+)@"
)


def malformed() -> list[str]:
    """What is wrong with each connection that the environment or `.env` gives."""
    faults = []
    for name, text in sorted(os.environ.items()):
        if name.startswith(PREFIX) and text:
            try:
                parse(name.removeprefix(PREFIX).lower(), text)
            except Refused as error:
                faults.append(str(error))
    return faults


def lacking() -> dict[str, str]:
    """Each with a file that names it."""
    named = {
        "".join(found): str(file.relative_to(current_project().root))
        for file in sorted(current_project().dags.rglob("*.py"))
        for found in NAMED.findall(file.read_text(encoding="utf-8", errors="replace"))
    }
    internals.allow_database_lookup()
    for conn_id in list(named):
        with suppress(Refused):
            if not os.environ.get(variable(conn_id)):
                connections.get(conn_id)
            del named[conn_id]
    return named
