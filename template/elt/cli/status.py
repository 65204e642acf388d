"""`elt status`"""

import json
import sys
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from textwrap import indent
from typing import Any

from elt import warehouse
from elt.airflow import status
from elt.airflow.metadata import metadata
from elt.cli.console import loaded_airflow
from elt.cli.models import rebuild
from elt.cli.output import table
from elt.deploy import embedded
from elt.errors import Refused
from elt.health import freshness, report, unusual
from elt.lake import activity, state, storage, versions
from elt.project import Project, setup
from elt.tables import names
from elt.wording import counted

LOADS_SHOWN = 40


def main(args: Namespace) -> int:
    if args.accept:
        _accept(args.project, args.table)
    dags, broken, syncs = list[dict[str, Any]](), list[str](), None
    with ExitStack() as loaded:
        known = None
        if setup.is_embedded() and not (storage.is_remote() or args.prometheus):
            embedded.activate()
            known = (
                []
                if args.table
                else status.dags_if_all_is_well(embedded.airflow_home() / "airflow.db")
            )
        if known is None:
            loaded.enter_context(loaded_airflow("status"))
        if not args.table:
            syncs, errors = status.syncs()
            dags, broken = (
                (status.dags(), status.broken_files(errors)) if known is None else (known, [])
            )
        found = report.gather(args.project, args.table, dags, broken, syncs)
        if args.alert:
            freshness.announce(found)
            unusual.announce([each["table"] for each in found["unusual"]])
        metrics = _metrics(found) if args.prometheus else ""
    if metrics:
        sys.stdout.write(metrics)
        return 0
    print(json.dumps(found, indent=2) if args.json else _text(found))
    return 1 if found["problems"] else 0


def _metrics(found: dict[str, Any]) -> str:
    from elt.cli.doctor import usage  # it imports Airflow
    from elt.health import metrics

    xcom, ours = Counter[str](), {each["dag"] for each in found["dags"]}
    for dag, _, _, size in metadata().xcom_sizes():
        xcom.update({dag: size} if dag in ours else {})
    return metrics.text(found, usage.pools(), xcom)


def _accept(project: Project, given: str | None) -> None:
    if not given:
        raise Refused("--accept needs a table. Name the one whose file is held back.")
    name = names.table_name(given.removeprefix("raw."))
    held = [ref for ref, _, why in versions.refused(name, state.read(name)) if why]
    with redirect_stdout(sys.stderr):  # standard output may be JSON
        for ref in held:
            print(warehouse.load(ref, accept=True), flush=True)
        if accepted := activity.accept(name):
            print(f"Accepted {counted(accepted, 'unusual load')} of raw.{name}.")
        if held:
            rebuild(project, name)
        elif not accepted:
            print(f"No file of raw.{name} is held back.")


def _text(found: dict[str, Any]) -> str:
    from elt.health.tables import DROP, GAP, SKIPPED

    def periods(each: dict[str, Any]) -> str:
        shown = each["periods"]
        return f"{shown[0]['period']} {each['picture']} {shown[-1]['period']}" if shown else ""

    tables = [
        (t["table"], t["rows"], t["partitions"], _time(t["loaded_at"]), periods(t))
        for t in found["tables"]
    ]
    loads = [
        (row["partition"], row["rows"], _time(row["loaded_at"]), row["source"] or "")
        for row in found.get("loads", ())
    ]
    proven = [(t["table"], _time(t["proven_at"])) for t in found["tables"] if t["proven_at"]]
    shards = [(s["dag"], s["shard"], _time(s["synced_at"]) or "never") for s in found["shards"]]
    kept = [
        (old["partition"], old["rows"], old["fate"], _time(old["at"]), old["path"])
        for old in found.get("versions", ())
    ]
    dags = [
        (d["dag"], d["state"] or "never", _time(d["ended_at"]), "paused" if d["paused"] else "on")
        for d in found["dags"]
    ]
    environments = [(e["name"], _time(e["built_at"]), e["days"]) for e in found["environments"]]
    sent = [(e["mart"], e["rows"], _time(e["at"]), e["to"]) for e in found["exports"]]
    warned = [test for test in found["tests"] if test["status"] == "warn"]
    has_symbols = any({GAP, DROP, SKIPPED} & set(each["picture"]) for each in found["tables"])
    parts = [
        found["as_of"]
        and f"The warehouse is busy, so these are its tables as of {_time(found['as_of'])} UTC.",
        table(("table", "rows", "partitions", "last load, UTC", "rows by period"), tables)
        if tables
        else "No table is loaded yet.",
        has_symbols
        and f"{GAP} missing   {DROP} under half the usual rows   {SKIPPED} not expected",
        loads[LOADS_SHOWN:] and f"The last {LOADS_SHOWN} partitions. --json has all.",
        loads and table(("partition", "rows", "loaded, UTC", "from"), loads[-LOADS_SHOWN:]),
        kept[LOADS_SHOWN:] and f"The last {LOADS_SHOWN} earlier versions. --json has all.",
        kept
        and table(
            ("earlier version of", "rows", "was", "at, UTC", "in the lake"), kept[-LOADS_SHOWN:]
        ),
        proven and table(("table", "last equal to its source, UTC"), proven),
        shards and table(("DAG", "shard", "last read whole, UTC"), shards),
        *(
            f"The slot {e['slot']} keeps {e['bytes'] / 2**20:,.0f} MiB of its source's log."
            for e in found["logs"]
            if e["bytes"] is not None
        ),
        environments and table(("environment", "built, UTC", "days ago"), environments),
        sent and table(("export of", "rows", "last sent, UTC", "to"), sent),
        *(
            f"The last backup to {b['target']} is {counted(b['hours'], 'hour')} old."
            for b in found["backups"]
            if b["at"]
        ),
        dags and table(("DAG", "last run", "ended, UTC", "schedule"), dags),
        *(f"warning: dbt's {test['name']}: {test['message']}" for test in warned),
        *(f"note: {note}" for each in found["tables"] for note in each["notes"]),
        *(f"note: {note}" for note in found["notes"]),
        *(f"PROBLEM: {indent(problem, '  ').strip()}" for problem in found["problems"]),
        not found["problems"] and "Nothing needs a person.",
    ]
    return "\n\n".join(str(part) for part in parts if part)


def _time(text: str | None) -> str:
    return (text or "")[:16].replace("T", " ")
