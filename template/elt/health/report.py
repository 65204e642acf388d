"""All that `elt status` shows, as plain data."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import structs

from elt import warehouse
from elt.errors import Refused
from elt.health import freshness, shards, slots, stores, tables, unusual
from elt.lake import activity, erasures, exports, facts, pipelines
from elt.pipeline.sync import Declared
from elt.project import Project, settings, setup
from elt.tables import names
from elt.transform import environments, leftovers, packages, reports
from elt.warehouse.ledger import Ledger
from elt.wording import some_of

DAILY_BACKUP = "ELT_BACKUP_TO"
LATE_BACKUP = timedelta(hours=36)


def gather(
    project: Project,
    table: str | None,
    dags: list[dict[str, Any]],
    broken_files: list[str],
    syncs: Mapping[str, Declared] | None,
) -> dict[str, Any]:
    """For one table, tests are left out, and its loads are listed. `syncs` is None if they are not known."""
    with (target := warehouse.connect()).read_ledger() as session:
        ledger, filled_by, as_of = Ledger(session).select(), Ledger(session).lake(), session.as_of
    relations = set() if as_of or table or not ledger else target.relations()
    left_over = sorted(leftovers.among(project, target, relations)) if relations else []
    if table is not None:
        table = names.table_name(table.removeprefix("raw."))
        known = sorted({row.table for row in ledger})
        kept = tables.kept_versions(table)
        if table not in known and not kept:
            raise Refused(
                f"raw.{table} has no loads. The tables are: {', '.join(known) or 'none yet'}."
            )
        ledger = [row for row in ledger if row.table == table]
    states, synced, changes = tables.statuses(ledger), pipelines.read_all(), activity.read_all()
    parts = shards.survey(synced, {row.table for row in ledger}, {each["dag"] for each in dags})
    report: dict[str, Any] = {
        "as_of": as_of and as_of.isoformat(),
        "tables": [
            asdict(each) | {"loaded_at": each.loaded_at.isoformat(), "picture": each.picture}
            for each in states
        ],
        "dags": dags,
        "shards": [
            {key: value for key, value in each.items() if key != "tables"} for each in parts
        ],
        "tests": [] if table else _tests(project),
        "environments": [
            {
                "name": each.name,
                "built_at": each.built_at.isoformat(),
                "days": (datetime.now(UTC) - each.built_at).days,
            }
            for each in environments.among(relations).values()
        ],
        "left_over": left_over,
        "logs": [] if table else [each.as_report() for each in slots.survey(syncs)],
        "notes": [
            f"The source of {name} has gained {some_of(each.gained, 200)}. To load that too: elt new {name.partition('+')[0]} --update"
            for name, each in synced.items()
            if each.gained and not table and name.partition("+")[0] in {d["dag"] for d in dags}
        ],
        "stale": list(freshness.stale(project, states, parts)),
        "unusual": [
            {"table": name, "problem": text}
            for name, text in unusual.problems(changes, {row.table for row in ledger})
        ],
        **({"marts": [], "exports": [], "backups": []} if table else _sent_and_saved(relations)),
    }
    for each in report["tables"]:
        each["changes"] = _last_changes(
            [a for a in changes if a.table == each["table"] and a.is_synced]
        )
    report["notes"] += tables.emptied_by_undo({row.table for row in ledger}, table)
    if left_over:
        report["notes"].append(
            f"No model makes {some_of(left_over, 300)} any more. To drop that: elt clean --models"
        )
    if table:
        report["versions"] = kept
        ledger.sort(key=lambda row: row.partition)
        report["loads"] = [
            {
                key: getattr(row, key)
                for key in ("table", "partition", "rows", "source", "rows_before")
            }
            | {"loaded_at": row.loaded_at.isoformat()}
            for row in ledger
        ]
    loaded = {row.table for row in ledger}
    report["problems"] = [
        *(() if table or as_of else stores.lost(ledger, filled_by, relations)),
        *(() if syncs is None else stores.without_a_dag(project, loaded, syncs)),
        *(f"raw.{each.table}: {problem}" for each in states for problem in each.problems),
        *(
            f"{dag['dag']} {'failed' if dag['state'] == 'failed' else 'is retrying'}, for {dag['partition']}. {cause}"
            for dag in report["dags"]
            for cause in dag["causes"]
        ),
        *(
            f"dbt's {t['name']} failed: {t['message'].rstrip('.')}."
            f"{reports.held_back(t.get('holds', []), t.get('since', ''))}{reports.why_they_wait(t)} Mend it or its data, and "
            f"run its DAG.{reports.how_to_see(t.get('query', ''))}"
            for t in report["tests"]
            if t["status"] != "warn"
        ),
        *(each["problem"] for each in parts + report["stale"] + report["logs"] if each["problem"]),
        *(each["problem"] for each in report["unusual"] + report["backups"] if each["problem"]),
        *broken_files,
        *["An erase was cut short, or is still running. Run: elt erase"]
        * (erasures.read().pending is not None),
    ]
    return report


def _last_changes(shards: list[activity.Activity]) -> list[dict[str, Any]]:
    last = sorted((change for each in shards for change in each.changes), key=lambda each: each.at)
    return [
        structs.asdict(each) | {"at": each.at.isoformat()} for each in last[-tables.PERIODS_SHOWN :]
    ]


def _sent_and_saved(relations: set[tuple[str, str]]) -> dict[str, Any]:
    """`relations` are empty if they are not known."""
    known, prefix, daily = facts.read(), settings.schema_prefix(), os.environ.get(DAILY_BACKUP)
    there = {f"{place}.{name}".removeprefix(prefix) for place, name in relations}
    sent = [
        (each, *max(each.files.items(), key=lambda file: file[1].at)) for each in exports.read_all()
    ]
    backups: dict[str, datetime | None] = {daily: None} if daily and setup.in_stack() else {}
    late = datetime.now(UTC) - LATE_BACKUP
    return {
        "marts": [
            {"mart": name, "published_at": at.isoformat()}
            for name, at in sorted(known.published.items())
            if not name.startswith("staging.") and (name in there or not relations)
        ],
        "exports": [
            {
                "mart": each.relation.removeprefix(prefix),
                "to": address,
                "rows": last.rows,
                "at": last.at.isoformat(),
                "files": len(each.files) + each.older,
            }
            for each, address, last in sent
        ],
        "backups": [
            {
                "target": target,
                "at": at and at.isoformat(),
                "hours": at and (datetime.now(UTC) - at) // timedelta(hours=1),
                "problem": f"The daily backup to {target} is overdue. To see why, run: elt backup {target} --stack"
                if target in backups and (at or late) <= late
                else "",
            }
            for target, at in (backups | known.backups).items()
        ],
    }


def _tests(project: Project) -> list[dict[str, Any]]:
    """Without those whose file has been deleted since."""
    folders = [project.dbt, *packages.folder(project).glob("*")]
    return [
        {"name": key.split(".")[2], **each}
        for key, each in reports.open_results().items()
        if any((folder / each["defined_in"]).exists() for folder in folders)
    ]
