"""`elt remove`. With --stack, the data goes there and the files go here."""

import shutil
import subprocess
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from elt import lake, warehouse
from elt.cli.output import confirm
from elt.errors import Missing, Refused
from elt.lake import activity, layout, pipelines, storage
from elt.pipeline import drop
from elt.project import Project, setup
from elt.sources.singer.environment import pins_of
from elt.transform import leftovers, lineage, sources
from elt.transform.record import Record
from elt.wording import some_of


def main(args: Namespace) -> None:
    project, name, files = args.project, args.name, files_of(args.project, args.name)
    folder = f"models/staging/{name}/"
    tables = {s.table for s in sources.raw_tables(project) if s.file.startswith(f"dbt/{folder}")}
    synced = {n: each for n, each in pipelines.read_all().items() if n.partition("+")[0] == name}
    tables |= {
        *(table for each in synced.values() for table in (*each.tables, *each.sharded_tables)),
        *(ref.table for ref in lake.contents() if ref.table == name),
    }
    if not (files or tables):
        raise Refused(f"There is no source {name}: neither dags/{name}.py nor dbt/{folder}.")
    warehouse.check_lake()
    nodes, target = lineage.read(project), warehouse.connect()
    if readers := sorted(
        n.name
        for n in nodes
        if tables & {*n.tables}
        and not n.file.startswith(folder)
        and n.file.endswith(".sql" if n.id.startswith("test.") and not n.refers else "")
    ):
        raise Refused(
            f"These read {name}: {some_of(readers, 1000)}. Change or delete them first. Nothing was removed."
        )
    views = sorted(
        {n.relation for n in nodes if n.file.startswith(folder)}
        & target.relation_kinds().keys()
        & Record.read(target).published.keys()
    )
    stored = list(filter(drop.is_ours, sorted(tables)))
    for table in stored:
        drop.check_no_other_view(table)
    slots = [
        held.slot for each in synced.values() for held in (*each.retired, each.current) if held
    ]
    listed = [
        *(f.relative_to(project.root) for f in files),
        *views,
        *(f"raw.{t}, with its files and state in the lake" for t in stored),
    ]
    print(
        "This removes, for good:",
        *listed,
        *(f"the replication slot {slot}" for slot in slots),
        sep="\n  ",
    )
    confirm(args, "Nothing was removed.")

    if views:
        leftovers.drop(target, views)
    if not setup.in_stack():  # first, so that no run loads it again
        (project.dags / f"{name}.py").unlink(missing_ok=True)
    for table in stored:
        with suppress(Missing):
            (removal := drop.plan(table, None)).remove_rows()
            removal.remove_table()
        activity.forget(table)
        for place in (
            layout.table_versions(table),
            layout.state_folder(table),
            layout.shards_folder(table),
        ):
            storage.remove(*storage.own_files_under(f"{place}/"))
    for pipeline in synced:
        if slots:
            from elt.pipeline.sync import own_slots  # it imports Postgres's drivers

            own_slots.give_up(pipeline)
        storage.remove(*storage.own_files_under(f"{layout.pipeline_folder(pipeline)}/"))
    if not setup.in_stack():
        remove_files(project, name)
    print("Removed.")


def files_of(project: Project, name: str) -> list[Path]:
    """Refuses if git lacks a change of one."""
    if not name.isidentifier():
        raise Refused(f"{name!r} is no source's name. Give the one that `elt new` was given.")
    places = [
        project.dags / f"{name}.py",
        project.root / pins_of(name),
        *sorted((project.dbt / "models/staging" / name).rglob("*")),
    ]
    if (files := list(filter(Path.is_file, places))) and shutil.which("git"):
        status = ["git", "status", "--porcelain", "--untracked-files=all", "--", *map(str, files)]
        if changed := subprocess.run(
            status, cwd=project.root, capture_output=True, text=True
        ).stdout:
            raise Refused(
                f"These have changes that are not committed:\n{changed}Commit them, so that git keeps them. Nothing was removed."
            )
    return files


def remove_files(project: Project, name: str) -> None:
    (project.dags / f"{name}.py").unlink(missing_ok=True)
    (project.root / pins_of(name)).unlink(missing_ok=True)
    shutil.rmtree(project.dbt / "models/staging" / name, ignore_errors=True)
