"""`elt restore`"""

import os
import sys
from argparse import Namespace
from pathlib import Path

from elt import deploy, lake, transform, warehouse
from elt.backups import airflow_db, lake_copy, secrets, vault
from elt.backups.vault import Backup, Vault
from elt.cli import reload, up
from elt.cli.console import loaded_airflow
from elt.cli.forward import forward
from elt.deploy import embedded
from elt.erasing import erase, plan, traces
from elt.errors import EltError, Refused
from elt.lake import erasures, storage
from elt.project import Project, env_file, paths, setup
from elt.sources import absolute
from elt.warehouse import erased as erased_there
from elt.warehouse.ledger import Ledger

PARTS = ("secrets", "lake", "airflow")
ONE_PART = "Restore in a new clone. Or restore only a part that is empty, with --only secrets, --only lake or --only airflow."


def main(args: Namespace) -> int | None:
    parts, address = set(args.only or PARTS), absolute(args.source)
    # The backup's own `.env` is not there yet, and the present one must not reach this process for good.
    before, present = dict(os.environ), {} if setup.in_stack() else env_file.read()
    os.environ.update(
        {n: v for n, v in present.items() if n not in before and n not in embedded.FOR_THE_STACK}
    )
    if setup.is_embedded():
        os.environ["AIRFLOW_HOME"] = str(embedded.airflow_home())
    source = Vault(address, os.environ.get(vault.KEY, ""))
    name = _chosen(source, args.at)
    backup = source.read(name)
    if args.stack and not setup.in_stack():
        return _onto_the_stack(args, backup, parts, [address, f"--at={name}"], before)
    _check_is_empty(parts)
    if "secrets" in parts:
        print(secrets.put_back(backup.secrets, is_same_stack=args.only == ["secrets"]), flush=True)
        if rest := sorted(parts - {"secrets"}):  # in a process that has never seen other secrets
            os.execve(
                sys.executable,
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "elt",
                    "restore",
                    address,
                    f"--at={name}",
                    *_only(rest),
                ],
                before,
            )
        return None
    if setup.is_embedded():
        embedded.activate()
    with paths.private_scratch() as scratch:
        unbuilt = _restore(args, source, backup, parts, scratch)
    print(f"Restored the backup {name}.", flush=True)
    if unbuilt:
        raise Refused(
            f"The restore is complete, but these marts are missing until they pass. Mend them, and run `elt build`.\n{unbuilt}"
        )
    return None


def _restore(args: Namespace, source: Vault, backup: Backup, parts: set[str], scratch: Path) -> str:
    """Returns why marts could not be built, if any could not. Airflow's database comes last, since it unpauses the DAGs."""
    unbuilt = ""
    is_wanted = "airflow" in parts and backup.airflow
    if (
        is_wanted
        and backup.airflow
        and backup.airflow[0] != ("SQLite" if setup.is_embedded() else "Postgres")
    ):
        print(
            f"The backup has Airflow's database in {backup.airflow[0]}, so its runs and logins stay behind."
        )
        is_wanted = False
    if is_wanted and backup.airflow:
        source.fetch(backup.airflow[1], scratch / "airflow")
    erased = source.read(source.backups()[-1]).erased
    is_ahead = erasures.Erasures(backup.erased).add(erased)
    try:
        if "lake" in parts:
            _restore_lake(args, source, backup, erased, bool(is_ahead), scratch)
            unbuilt = _build(args.project)
    finally:
        if is_wanted and not storage.exists(lake_copy.UNFINISHED):
            airflow_db.put_back(scratch / "airflow")
    if is_ahead:
        with loaded_airflow("restore"):
            traces.Traces([], set(), set(warehouse.all_entries())).forget()
    return unbuilt


def _restore_lake(
    args: Namespace,
    source: Vault,
    backup: Backup,
    erased: list[erasures.Entry],
    is_ahead: bool,
    scratch: Path,
) -> None:
    with warehouse.connect().read() as session:
        filled_by = Ledger(session).lake()
    if filled_by and filled_by not in backup.lakes:
        raise Refused(
            f"{warehouse.connect()} was filled from another lake than the backup's. Nothing was restored. Restore into a new one."
        )
    lake_copy.put_back(source, backup.files, scratch)
    at_the_time = erasures.read()
    erasures.change(lambda known: known.add(erased))
    is_ahead |= bool(filled_by) and erased_there.bring_back(warehouse.connect())
    if (
        is_ahead := is_ahead or at_the_time.pending is not None
    ):  # until that is done, the status says so
        erasures.change(lambda known: setattr(known, "pending", known.pending or {}))
    lake_copy.finish()
    print(f"Restored the lake at {storage.location()}.", flush=True)
    if lake.contents():
        reload.main(Namespace(project=args.project, take_over=bool(filled_by), no_dbt=True))
    if is_ahead:
        erase(plan.find(args.project, []), lambda: None)
        print("Erased again the people who were erased after this backup.")


def _build(project: Project) -> str:
    try:
        print(transform.build(project)[0])
    except EltError as error:
        return str(error)
    return ""


def _onto_the_stack(
    args: Namespace, backup: Backup, parts: set[str], given: list[str], before: dict[str, str]
) -> int:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    if "secrets" in parts:
        if not args.only and deploy.stack().exists():
            raise Refused(f"This project has a stack already. Nothing was restored. {ONE_PART}")
        print(secrets.put_back(backup.secrets, is_same_stack=args.only == ["secrets"]), flush=True)
    up.main(args)
    if not (rest := sorted(parts - {"secrets"})):
        return 0
    args.source = given[0]
    status = forward(args, ["restore", *given, *_only(rest)])
    if "airflow" in rest:  # its services remember what the database had
        deploy.stack().down(delete_data=False)
        up.main(args)
    return status


def _only(parts: list[str]) -> list[str]:
    return [f"--only={each}" for each in parts]


def _chosen(source: Vault, at: str | None) -> str:
    listed = source.backups()
    if not listed:
        raise Refused(f"{source.address} has no backup. Check the address.")
    wanted = (at or "9").replace(" ", "T").replace(":", "-")
    if (
        not (fitting := [name for name in listed if name[: len(wanted)] <= wanted])
        or not wanted[0].isdecimal()
    ):
        raise Refused(f"No backup is from {at} or before. There are: {', '.join(listed[-30:])}.")
    return fitting[-1]


def _check_is_empty(parts: set[str]) -> None:
    if "lake" in parts and not lake_copy.is_empty():
        raise Refused(
            f"The lake at {storage.location()} has data. Nothing was restored. {ONE_PART}"
        )
    if "airflow" in parts and not airflow_db.is_empty():
        raise Refused(f"Airflow's database has runs. Nothing was restored. {ONE_PART}")
