"""`elt new`"""

import json
import re
from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from elt.airflow import pools
from elt.cli.new import dag_file
from elt.cli.new.dbt_files import Staging, sources_file
from elt.cli.new.survey import (
    Request,
    Survey,
    choose_histories,
    column_of,
    drop_nested_credentials,
    survey,
)
from elt.cli.parser import reader_options
from elt.errors import Refused
from elt.lake.records import LOAD_OPTIONS
from elt.project import Project, paths
from elt.readers import archives
from elt.sources import is_local, period_of_pattern
from elt.sources.mongodb import is_mongodb
from elt.sources.patterns import PLACEHOLDER
from elt.tables.partitions import DAY, HOUR
from elt.transform.sources import declared_sources


def main(args: Namespace) -> int | None:
    name = args.name
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise Refused(
            f"{name!r} cannot name a DAG, a table and a model. Use up to 40 lower-case letters, "
            "digits and underscores, starting with a letter."
        )
    if args.update:
        from elt.cli.new import update

        return update.main(args)
    if args.dry_run:
        raise Refused("--dry-run goes with --update.")
    if not args.source:
        raise Refused("Say where the data is, with --from.")
    args.key = [column for given in args.key for column in given.split(",")]
    if args.order_by and not args.key:
        raise Refused("--order-by says which of a key's rows is the latest. Give --key too.")
    options = reader_options(args)
    args.source = archives.without_member(args.source, options)
    request = Request(
        **{each.name: getattr(args, each.name) for each in fields(Request) if each.name in args}
    )
    dated = DAY if request.date_column else period_of_pattern(request.source)
    if request.every == "hour" and dated not in (None, HOUR):
        raise Refused(
            "This source is cut by the day or the month. Leave out --every, or give its path an {hour}."
        )
    if dated == HOUR:
        request = replace(request, every="hour")
    project = args.project
    folder, dag = project.dbt / "models/staging" / name, project.dags / f"{name}.py"
    _check_unused(project, name, [dag, folder / "_sources.yml"])

    for_load = {option: options.pop(option) for option in LOAD_OPTIONS if option in options}
    surveys = _surveys(name, request, options)
    for each in surveys:
        if each.name != name:
            _check_unused(project, each.name, [], is_dag=False)
    found = surveys[0]
    found.options |= for_load
    history = choose_histories(surveys, request)
    for each in surveys:
        drop_nested_credentials(each, found.options, is_alone=len(surveys) == 1)
    order_by = args.order_by and column_of(found, args.order_by)
    models = {each.name: Staging(name, each, order_by) for each in surveys}
    for staging in models.values():
        staging.neighbours = models
        staging.avoid(models)
    files = {
        dag: dag_file.render(name, request, surveys, history),
        folder / "_sources.yml": sources_file(name, surveys, request.every),
    }
    for staging in models.values():
        for path, text in staging.files(folder).items():
            is_taken = path in files or (path.stem[4:] != staging.name and path.stem[4:] in models)
            if is_taken or (
                path.stem[4:] not in models and any((project.dbt / "models").rglob(path.name))
            ):
                found.notes.append(
                    f"A list of {staging.name} gets no model, since the name {path.stem} is taken."
                )
            else:
                files[path] = text
    extracts = (
        "sync" not in found.kind or request.has_shards or any(each.is_large for each in surveys)
    )
    needs_pool = (
        extracts
        and pools.layout() == "per_source"
        and pools.source_pool(name) not in pools.declared()
    )

    for given, text in found.files.items():  # the user may have begun these
        (project.root / given).write_text(text, "utf-8")
        print(f"Wrote {given}")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        print(f"Wrote {path.relative_to(project.root)}")
    if found.kind.startswith("file") and is_local(found.source):
        _keep_out_of_git(project, found.source)
    if needs_pool:
        _add_pool(project.root / pools.FILE, name)
    for note in (note for each in surveys for note in each.notes):
        print(note)
    if request.cursor and found.kind in ("sync", "sync_query"):
        print(
            f"Each run compares the tables with their source. To go by {request.cursor} between, see `verify` in the DAG."
        )
    if Path(found.source).is_absolute():
        print("The stack sees only the project's folder. For it, move the source there or to S3.")
    if found.skip:
        print(
            f"No file is of a {' or '.join(map(str.title, found.skip))}, so the DAG expects none."
        )
    if found.kind == "python_sync":
        print(f"Fill in `records` in dags/{name}.py. Until then, a run loads a made-up row.")
    print(f"Next: uv run elt run {name}" + (f" --from {found.start}" if found.start else ""))
    return None


def _surveys(name: str, request: Request, options: dict[str, Any]) -> list[Survey]:
    with paths.private_scratch() as scratch:
        if request.source.startswith("connection:"):
            from elt.cli.new import databases, mongodb

            given = request.connections
            kind = (
                mongodb if is_mongodb(given if isinstance(given, str) else given[0]) else databases
            )
            return list(kind.survey(name, request, options, scratch))
        if request.source.startswith("singer:"):
            from elt.cli.new import taps

            return taps.survey(name, request, options, scratch)
        if request.source.startswith("api:"):
            from elt.cli.new import apis

            return apis.survey(name, request, options, scratch)
        return [survey(name, request, options, scratch)]


def _check_unused(project: Project, name: str, files: list[Path], *, is_dag: bool = True) -> None:
    models = project.dbt / "models"
    taken = [path for path in files if path.exists()] + list(models.rglob(f"stg_{name}.*"))
    for path, source in declared_sources(project):
        if name in [entry.get("name") for entry in (source, *source.get("tables", []))]:
            taken.append(path)
    defines_dag = re.compile(
        rf"""dag_id=["']{name}["']|DAG\(\s*["']{name}["']|^def {name}\(""", re.M
    )
    for path in project.dags.rglob("*.py"):
        if is_dag and name != "pipeline" and defines_dag.search(path.read_text(encoding="utf-8")):
            taken.append(path)
    if taken:
        raise Refused(
            f"{taken[0].relative_to(project.root)} already uses the name {name}. "
            "Choose another name. Nothing was written."
        )


def _add_pool(file: Path, name: str) -> None:
    declared = json.loads(file.read_text(encoding="utf-8-sig"))
    declared[pools.source_pool(name)] = {"slots": 1, "description": f"The rate limit of {name}"}
    text = json.dumps(declared, indent=2, ensure_ascii=False)
    file.write_text(f"{text}\n", encoding="utf-8")
    print(f"Added the pool {pools.source_pool(name)} to config/pools.json")


def _keep_out_of_git(project: Project, source: str) -> None:
    file, pattern = (
        project.root / ".gitignore",
        PLACEHOLDER.sub(lambda m: re.sub("[^/]+", "*", m[2] or "*"), source),
    )
    lines = file.read_text("utf-8").splitlines() if file.exists() else []
    if not (Path(source).is_absolute() or f"*{Path(source).suffix}" in lines):
        line = "/" + re.sub(r"[\\\[\]? ]", r"\\\g<0>", pattern)
        file.write_text("\n".join([*lines, line, ""]), "utf-8")
        print(f"Added {line} to .gitignore")
