"""`elt bundle`: all that an Airflow which is already there needs to run this project."""

import ast
import codecs
import json
import os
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
from elt.project import BUNDLED, BUNDLED_DAGS, Project, env_file, package, paths, settings
from elt.project.extras import PACKAGE, among
from elt.transform import environment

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
        _gather(args.project, bundle, with_example=not args.no_example)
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


def _gather(project: Project, bundle: Path, *, with_example: bool) -> None:
    dags, copy = bundle / "dags", bundle / "dags" / BUNDLED
    shipping.copy(project, ["dags"], bundle)
    # It would replace that of the folder's other users.
    ignore = dags / ".airflowignore"
    if ignore.exists() and ignore.read_text().split() in ([], ["__pycache__/"]):
        ignore.unlink()
    shipping.copy(project, shipping.project_folders(project), copy)
    for path in [] if with_example else [*dags.rglob("*nyc_taxi*"), copy / "sample"]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    files = sorted(f.relative_to(dags) for f in dags.rglob("*.py") if not f.is_relative_to(copy))
    for file in files:
        _point_at_project(dags / file, len(file.parts) - 1)
    (copy / BUNDLED_DAGS).write_text(json.dumps(list(map(str, files)), indent=2))
    # Plain names, which work whether Airflow reads globs or regular expressions.
    _write_lines(copy / ".airflowignore", [each.name for each in copy.iterdir() if each.is_dir()])

    theirs = tomllib.loads((project.root / "pyproject.toml").read_text(encoding="utf-8"))
    ours = package.declared()
    extras, kind = ours["optional-dependencies"], settings.setting("warehouse")
    drivers = [
        each for name in sorted(among(theirs["project"]["dependencies"])) for each in extras[name]
    ]
    needed = [*ours["dependencies"], *extras[kind], *drivers, *_own_packages(theirs)]
    _write_lines(bundle / "requirements.txt", needed)
    for folder in (bundle, copy):
        _write_lines(folder / environment.REQUIREMENTS, extras["dbt"] + extras[f"dbt-{kind}"])

    (bundle / "pools.json").write_text(json.dumps(pools.declared(), indent=2) + "\n")
    (bundle / "settings.env").write_text(SETTINGS)
    with paths.scratch() as built:
        package.copy_to(source := built / "source")
        programs.run(
            os.environ.get("UV", "uv"), "build", str(source), "--wheel", f"--out-dir={built}"
        )
        (wheel,) = built.glob("*.whl")
        shutil.copy(wheel, bundle)
        with ZipFile(bundle / "plugins.zip", "w", ZIP_DEFLATED) as plugins:  # as MWAA takes a wheel
            plugins.write(wheel, wheel.name)


def _own_packages(declared: dict[str, Any]) -> list[str]:
    """Without those from git, a folder or another index: PyPI may have a stranger's by that name."""
    sources = declared.get("tool", {}).get("uv", {}).get("sources", {})
    elsewhere, kept = set(map(canonicalize_name, sources)), []
    for line in declared["project"]["dependencies"]:
        if (name := canonicalize_name(Requirement(line).name)) == PACKAGE:
            continue
        if name in elsewhere:
            print(
                f"warning: {name} does not come from PyPI, so requirements.txt leaves it out. "
                "Install it on that Airflow yourself.",
                file=sys.stderr,
            )
        else:
            kept.append(line)
    return kept


def _point_at_project(file: Path, depth: int) -> None:
    """The line goes above the first import, and below those that must come first."""
    try:
        body = ast.parse(text := file.read_bytes()).body
    except SyntaxError as error:
        raise Refused(f"{file.name} is not valid Python: {error}. Correct it.") from None
    imports = (node for node in body if isinstance(node, ast.Import | ast.ImportFrom))
    if first := next((n for n in imports if getattr(n, "module", "") != "__future__"), None):
        lines = text.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        line = f"from elt.project import use_bundle; use_bundle(__file__, {depth})\n"
        file.write_bytes(
            b"".join([*lines[: first.lineno - 1], line.encode(), *lines[first.lineno - 1 :]])
        )


def _write_lines(file: Path, lines: list[str]) -> None:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
