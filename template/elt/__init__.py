"""What a DAG needs. The template owns this package, and `copier update` brings its fixes.

Names are imported on first use, because the DAG processor pays for this module on every parse.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from elt import _proxies
from elt.errors import Missing, Refused
from elt.ref import Loaded, Ref

_proxies.bypass_own_hosts()  # every Airflow process imports this package at its start

if TYPE_CHECKING:
    from elt.airflow.periodic import load_files, load_periods
    from elt.airflow.pools import pool
    from elt.airflow.schedules import (
        chosen_partition,
        current_partition,
        daily,
        monthly,
        recent_partitions,
        skip_if_unpublished,
    )
    from elt.airflow.syncing import sync_api, sync_query, sync_records, sync_tables, sync_tap
    from elt.airflow.tasks import RETRIES, batches, dbt_build, export, load
    from elt.sources.api import Resource

__all__ = ["Loaded", "Missing", "Ref", "Refused"]
__all__ += [
    "RETRIES",
    "batches",
    "dbt_build",
    "export",
    "load",
    "load_files",
    "load_periods",
    "pool",
]
__all__ += ["Resource", "sync_api", "sync_query", "sync_records", "sync_tables", "sync_tap"]
__all__ += ["chosen_partition", "current_partition", "recent_partitions", "skip_if_unpublished"]
__all__ += ["daily", "monthly"]


def __getattr__(name: str) -> Any:
    for module in ("pools", "schedules", "tasks", "periodic", "syncing") if name in __all__ else ():
        if name in (found := vars(import_module(f"elt.airflow.{module}"))):
            return found[name]
    raise AttributeError(f"module 'elt' has no attribute {name!r}")
