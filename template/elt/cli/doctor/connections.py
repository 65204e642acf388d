"""The connections that the DAG files name, so that a new clone learns which it lacks."""

import re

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
    return {conn_id: file for conn_id, file in named.items() if not _exists(conn_id)}


def _exists(conn_id: str) -> bool:
    internals.allow_database_lookup()
    try:
        connections.get(conn_id)
    except Refused:
        return False
    return True
