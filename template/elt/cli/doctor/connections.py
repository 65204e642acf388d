"""The connections that the DAG files name, so that a new clone learns which it lacks."""

import re
from contextlib import suppress

from elt.airflow import internals
from elt.errors import Refused
from elt.project import connections, current_project

NAMED = re.compile(
    r"""(?:\bCONNECTION(?:: str)? = |conn_id=|(?:Connection\.get|get_connection|database\.\w+|sync_(?:tables|query))\(\s*)["']([\w.-]+)["']"""
    r"|(?:s3|gs|abfs)://([\w.-]+)@"
)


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
            connections.get(conn_id)
            del named[conn_id]
    return named
