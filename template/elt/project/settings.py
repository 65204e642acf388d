"""The project's own settings: the `[elt]` section of `config/airflow.cfg`."""

import os
import re
from configparser import ConfigParser
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from elt.errors import Refused
from elt.project import current_project, setup

PREFIX_VARIABLES = ("ELT_SCHEMA_PREFIX", "AIRFLOW__ELT__SCHEMA_PREFIX")
DEFAULTS = {
    "pool_layout": "workload",
    "warehouse": "duckdb",
    "infra": "compose",
    "schema_prefix": "",
    "bigquery_max_gigabytes_billed": "1000",
    "lock_wait_seconds": "60",
    "duckdb_memory": "2GB",
    "xcom_max_bytes": str(2**20),
    "lake_keep_days": "30",
    "backup_keep_days": "30",
    "environment_keep_days": "14",
    "xcom_keep_days": "30",
    "dbt_keep_days": "30",
    "log_keep_days": "90",
    "run_keep_days": "365",
    "heavy_pod_cpu": "2",
    "heavy_pod_memory": "6Gi",
    "ship_folders": "",
    "dbt_python": "",
    "lake_connection": "lake",
    "warehouse_connection": "warehouse",
}


def config() -> ConfigParser:
    file = current_project().config
    return _parsed(file, file.stat().st_mtime_ns if file.exists() else 0)


@lru_cache(1)
def _parsed(file: Path, modified: int) -> ConfigParser:
    """A load asks for settings many times. `modified` makes an edit count."""
    parser = ConfigParser(interpolation=None)
    parser.read(file, encoding="utf-8")
    return parser


def setting(name: str, section: str = "elt") -> str:
    """Read as Airflow would, the environment first, but without the seconds that it takes."""
    return os.environ.get(f"AIRFLOW__{section}__{name}".upper()) or _from_files(name, section)


def _from_files(name: str, section: str) -> str:
    if (given := _of_other_airflow(name, section)) is not None:
        return given
    return os.path.expandvars(config().get(section, name, fallback=DEFAULTS.get(name, "")))


def _of_other_airflow(name: str, section: str) -> str | None:
    """Its own airflow.cfg outranks the project's."""
    if not setup.in_other_airflow():
        return None
    from airflow.sdk import conf

    return conf.get(section, name) if conf.has_option(section, name) else None


def number(name: str) -> int:
    value = setting(name)
    if not value.isdecimal():
        raise Refused(f"[elt] {name} is {value!r}. Set it to a whole number in config/airflow.cfg.")
    return int(value)


def kept_since(name: str, days: float | None = None) -> datetime:
    """By a setting in days, of which 0 keeps everything, or by the days given."""
    if days is None and not (days := number(name)):
        return datetime.min.replace(tzinfo=UTC)
    return datetime.now(UTC) - timedelta(days)


def is_set(name: str) -> bool:
    is_in_a_file = config().has_option("elt", name) or _of_other_airflow(name, "elt") is not None
    return is_in_a_file or f"AIRFLOW__ELT__{name.upper()}" in os.environ


def schema_prefix() -> str:
    # An empty variable counts, so that one run can do without the file's prefix.
    given = {os.environ[name] for name in PREFIX_VARIABLES if name in os.environ}
    if len(given - {""}) > 1:
        raise Refused(f"{' and '.join(PREFIX_VARIABLES)} name two prefixes. Remove one of them.")
    prefix = max(given) if given else _from_files("schema_prefix", "elt")
    if not re.fullmatch(r"([a-z][a-z0-9_]{0,39})?", prefix):
        raise Refused(
            f"[elt] schema_prefix is {prefix!r}. Use up to 40 lower-case letters, digits and "
            "underscores, such as dev_ada_."
        )
    return prefix


def raw_schema() -> str:
    return f"{schema_prefix()}raw"
