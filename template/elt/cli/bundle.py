"""`elt bundle`: all that an Airflow which is already there needs to run this project."""

import json
import os
import re
import shutil
import sys
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from elt.airflow import pools
from elt.deploy import programs, shipping
from elt.errors import Refused
from elt.project import env_file, paths, settings
from elt.transform import environment

# That Airflow has its own version and executor, and dbt has an environment of its own.
NOT_NEEDED = re.compile(r"dbt-|celery|kubernetes|apache-airflow-providers-(celery|cncf)")
# The oldest that were tested. Its constraints choose the version of every other package.
OLDEST = {"apache-airflow": "3.3.1", "pyarrow": "25.0.0", "psycopg[binary]": "3.3.4"}
# Their results must be the same as with the project's own, and we use private parts of PyMySQL.
PINNED = ("adbc-driver-postgresql", "duckdb", "pgpq", "pymysql")

CONTENTS = "contents.txt"  # so that the next bundle replaces these files and no others

SETTINGS = """\
# Set these on that Airflow. Keep any classes that it allows already.
AIRFLOW__CORE__ALLOWED_DESERIALIZATION_CLASSES='airflow.* elt.*'

# If a pipeline has hash_columns: ELT_HASH_KEY, from .env.

# If its connections for the lake and the warehouse have other ids:
# AIRFLOW__ELT__LAKE_CONNECTION=lake
# AIRFLOW__ELT__WAREHOUSE_CONNECTION=warehouse

# If dbt-requirements.txt is installed beforehand. Otherwise each worker installs it on first use.
# AIRFLOW__ELT__DBT_PYTHON=/usr/local/airflow/dbt_venv/bin/python
"""


def main(args: Namespace) -> None:
    out = Path(args.out).absolute()
    _check_holds_only_a_bundle(out)
    if settings.setting("warehouse") == "duckdb":
        raise Refused(
            "This project's warehouse is DuckDB, which is one file that workers cannot share. "
            "Choose another first, such as: uvx copier update --defaults -d warehouse=postgres"
        )
    with paths.scratch() as bundle:
        _gather(bundle)
        shipping.refuse_secrets(bundle, env_file.read())
        _write_lines(bundle / CONTENTS, _files_in(bundle))
        for old in out.glob("*"):
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        shutil.copytree(bundle, out, dirs_exist_ok=True)
        out.chmod(0o755)
    (wheel,) = out.glob("*.whl")
    print(
        f"Wrote {out}. On that Airflow:\n"
        f"  1. Install requirements.txt and {wheel.name}.\n"
        "  2. Copy all that is in dags/ into its DAG folder, in place of an earlier bundle's files.\n"
        "  3. Make the settings in settings.env, and the pools: airflow pools import pools.json\n"
        "  4. Give it the connections `lake` and `warehouse`, and those of your sources.\n"
        "The manual's page existing-airflow.md has the steps for MWAA, Composer and Astro."
    )


def _check_holds_only_a_bundle(out: Path) -> None:
    listed = out / CONTENTS
    ours = [CONTENTS, *listed.read_text(encoding="utf-8").splitlines()] if listed.is_file() else []
    others = [out.name] if out.is_file() else sorted(set(_files_in(out)) - set(ours))
    if others:
        raise Refused(
            f"{out} holds other files, such as {others[0]}. Choose an empty or new folder with --out."
        )


def _files_in(folder: Path) -> list[str]:
    files = (each for each in folder.rglob("*") if each.is_symlink() or each.is_file())
    return sorted(str(each.relative_to(folder)) for each in files if each.suffix != ".pyc")


def _gather(bundle: Path) -> None:
    dags, project = bundle / "dags", bundle / "dags" / paths.BUNDLED
    shipping.copy(["dags"], bundle)
    # It would replace that of the folder's other users.
    ignore = dags / ".airflowignore"
    if ignore.exists() and ignore.read_text().split() in ([], ["__pycache__/"]):
        ignore.unlink()
    files = sorted(str(file.relative_to(dags)) for file in dags.rglob("*.py"))
    shipping.copy(shipping.project_folders(), project)
    (project / paths.BUNDLED_DAGS).write_text(json.dumps(files, indent=2))
    # Plain names, which work whether Airflow reads globs or regular expressions.
    _write_lines(
        project / ".airflowignore", [each.name for each in project.iterdir() if each.is_dir()]
    )

    declared = tomllib.loads((paths.ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    platform = declared["dependency-groups"]["platform"]
    for_airflow = [_loosened(each) for each in platform if not NOT_NEEDED.match(each)]
    for_dbt = [each for each in platform if each.startswith("dbt-") and "duckdb" not in each]
    _write_lines(bundle / "requirements.txt", for_airflow + _own_packages(declared))
    for folder in (bundle, project):
        _write_lines(folder / environment.REQUIREMENTS, for_dbt)

    (bundle / "pools.json").write_text(json.dumps(pools.declared(), indent=2) + "\n")
    (bundle / "settings.env").write_text(SETTINGS)
    with paths.scratch() as built:
        command = [os.environ.get("UV", "uv"), "build", "--wheel", f"--out-dir={built}"]
        programs.run(*command, env={**os.environ, "ELT_BARE_WHEEL": "1"})
        (wheel,) = built.glob("*.whl")
        shutil.copy(wheel, bundle)
        with ZipFile(bundle / "plugins.zip", "w", ZIP_DEFLATED) as plugins:  # as MWAA takes a wheel
            plugins.write(wheel, wheel.name)


def _own_packages(declared: dict[str, Any]) -> list[str]:
    """Without those from git, a folder or another index: PyPI may have a stranger's by that name."""
    sources = declared.get("tool", {}).get("uv", {}).get("sources", {})
    elsewhere, kept = set(map(canonicalize_name, sources)), []
    for line in declared["project"]["dependencies"]:
        if (name := canonicalize_name(Requirement(line).name)) in elsewhere:
            print(
                f"warning: {name} does not come from PyPI, so requirements.txt leaves it out. "
                "Install it on that Airflow yourself.",
                file=sys.stderr,
            )
        else:
            kept.append(line)
    return kept


def _loosened(requirement: str) -> str:
    name = requirement.partition("==")[0]
    if name in OLDEST:
        return f"{name}>={OLDEST[name]}"
    return requirement if name in PINNED else name


def _write_lines(file: Path, lines: list[str]) -> None:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
