"""`elt clean`. A task cannot reach Airflow's database, so this cannot be a DAG."""

import os
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from elt import lake, warehouse
from elt.airflow import status
from elt.airflow.metadata import ACTIVE, metadata
from elt.cli.console import loaded_airflow
from elt.cli.output import agrees, confirm
from elt.errors import EltError
from elt.health import slots
from elt.lake import erasures, layout, storage, versions
from elt.project import connections, paths, settings, setup
from elt.transform import environments, leftovers, lineage, reports, snapshots
from elt.warehouse import erased
from elt.wording import counted


def main(args: Namespace) -> None:
    if args.models:
        return _drop_leftovers(args)
    days = settings.number("xcom_keep_days") if args.older_than is None else args.older_than
    with loaded_airflow("clean"):
        dags, cutoff = status.own_dag_ids(), datetime.now(UTC) - timedelta(days=days)
        rows, objects = _clean_xcom(cutoff, dags, dry_run=args.dry_run)
        in_lake, logs = _old_files(args.older_than, dags)
        abandoned = [
            each
            for each in slots.survey(status.syncs()[0])
            if each.is_abandoned and owns_the_lake()
        ]
        kept = sum(
            each.clean(dry_run=args.dry_run) for each in (versions, snapshots) if owns_the_lake()
        )
        if not args.dry_run:
            _remove(in_lake, logs)
            _remove_leftovers()
            if erasures.read().entries and owns_the_lake():  # those of an earlier version
                erased.save(warehouse.connect())
        told = list(_drop_old_environments(dry_run=args.dry_run))
    verb = "Would remove" if args.dry_run else "Removed"
    print(
        f"{verb} {counted(rows, 'XCom row')} of runs that ended over {counted(days, 'day')} ago, "
        f"and {counted(objects, 'object')} that no row points to. {verb} {counted(len(in_lake) + len(logs), 'file')} of old logs and dbt results, "
        f"and {kept:,} old versions of the lake's files.",
        *told,
        sep="\n",
    )
    if abandoned:
        _drop_slots(args, abandoned)


def _drop_slots(args: Namespace, abandoned: list[slots.Found]) -> None:
    from elt.pipeline.sync import own_slots  # it imports Postgres's drivers

    listed = (f"{each.held.slot} on {each.held.conn_id}" for each in abandoned)
    print(
        "No DAG of this lake uses these replication slots, so this drops them:", *listed, sep="\n  "
    )
    # With nobody to ask, as in the stack's daily cleaning, they stay and the status tells of them.
    if args.dry_run or not agrees(args):
        print("They stay for now. Answer y, or give --yes.")
        return
    for each in abandoned:
        print(own_slots.drop_abandoned(each.pipeline, each.held))


def _drop_leftovers(args: Namespace) -> None:
    target = warehouse.connect()
    warehouse.check_lake()
    if not (found := leftovers.for_certain(target, lineage.read(args.project))):
        print("A model makes each table and view that has been published.")
        return
    print(
        f"No model makes these any more, so this drops them from {target}, and a snapshot's history from the lake:",
        *sorted(found),
        sep="\n  ",
    )
    if not args.dry_run:
        confirm(args, "Nothing was dropped.")
        leftovers.drop(target, found)
        print("Dropped.")


def _drop_old_environments(*, dry_run: bool) -> Iterator[str]:
    try:
        found = environments.among(warehouse.connect().relations())
    except EltError as error:
        yield f"Environments could not be listed: {error}"
        return
    for name, each in found.items():
        if each.built_at < settings.kept_since("environment_keep_days"):
            try:
                if not dry_run:
                    environments.drop(name)
                yield f"{'Would drop' if dry_run else 'Dropped'} the environment {name}, of {each.built_at:%Y-%m-%d}."
            except EltError as error:
                yield f"The old environment {name} stays. Its owner can run `elt build --env {name} --drop`. {error}"


def owns_the_lake() -> bool:
    """A local run that is pointed at another lake does not know that lake's runs."""
    return not setup.is_embedded() or connections.get("lake") == connections.embedded()["lake"]


def _clean_xcom(cutoff: datetime, dags: set[str], *, dry_run: bool) -> tuple[int, int]:
    from elt.xcom import FOLDER, folder_of

    # Listed first: an object is written before its row, and only while its run is active.
    by_run = defaultdict(list)
    for path in storage.own_files_under(FOLDER) if owns_the_lake() else ():
        by_run["/".join(path.split("/")[:3])].append(path)

    rows = metadata().delete_old_xcom(cutoff, dags, dry_run=dry_run)
    runs = {folder_of(r.dag_id, r.run_id): (r.dag_id, r.run_id) for r in metadata().runs()}
    objects = 0
    for folder, files in by_run.items():
        needed = set()
        if folder in runs:
            # Asked just before deleting, because someone may have cleared the run since.
            run = metadata().run(*runs[folder])
            if run and run.state in ACTIVE:
                continue
            if run and not run.is_over_since(cutoff):
                kept = metadata().xcom_keys(*runs[folder])
                needed = {folder_of(*runs[folder], *key) for key in kept}
        objects += len(
            unneeded := [path for path in files if path.rpartition("/")[0] not in needed]
        )
        if not dry_run:
            storage.remove(*unneeded)
    return rows, objects


def _old_files(report_days: float | None, dags: set[str]) -> tuple[list[str], list[Path]]:
    """Those in the lake, and Airflow's logs on this disk."""
    from airflow.sdk import conf

    logs = settings.kept_since("log_keep_days")
    limits = {reports.BUILDS: settings.kept_since("dbt_keep_days", report_days)}
    limits |= {f"logs/dag_id={dag}": logs for dag in dags}
    in_lake = [
        path
        for folder, cutoff in (limits.items() if owns_the_lake() else ())
        for path, written in storage.times_under(folder).items()
        if written < cutoff and (folder != reports.BUILDS or layout.is_ours(path))
    ]
    # Another Airflow's logs are not ours.
    local = (
        []
        if setup.in_other_airflow()
        else Path(conf.get("logging", "base_log_folder")).rglob("*.log")
    )
    return in_lake, [
        file for file in local if datetime.fromtimestamp(file.stat().st_mtime, UTC) < logs
    ]


def _remove(in_lake: list[str], logs: list[Path]) -> None:
    storage.remove(*in_lake)
    for file in (
        logs if storage.is_remote() else logs + [Path(lake.root().path, p) for p in in_lake]
    ):
        file.unlink(missing_ok=True)
        with suppress(OSError):  # it has newer files
            os.removedirs(file.parent)
    if settings.number("run_keep_days") and not setup.in_other_airflow():
        metadata().delete_old_runs(settings.kept_since("run_keep_days"))


def _remove_leftovers() -> None:
    """Scratch folders of killed tasks, and this command's and its siblings' old logs."""
    paths.remove_abandoned_scratch()
    day = timedelta(days=1).total_seconds()
    for log in paths.home().glob("commands/*.log"):
        if time.time() - log.stat().st_mtime > 30 * day:
            log.unlink()
