"""All that `elt status` shows, as plain data."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from elt import warehouse
from elt.errors import Refused
from elt.health import freshness, shards, slots, stores, tables
from elt.lake import erasures, pipelines
from elt.pipeline.sync import Declared
from elt.project import Project
from elt.tables import names
from elt.transform import environments, leftovers, packages, reports
from elt.warehouse.ledger import Ledger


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
    states, synced = tables.statuses(ledger), pipelines.read_all()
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
            f"The source of {name} has gained {', '.join(each.gained):.200}. To load that too: elt new {name.partition('+')[0]} --update"
            for name, each in synced.items()
            if each.gained and not table and name.partition("+")[0] in {d["dag"] for d in dags}
        ],
        "stale": list(freshness.stale(project, states, parts)),
    }
    report["notes"] += tables.emptied_by_undo({row.table for row in ledger}, table)
    if left_over:
        report["notes"].append(
            f"No model makes {', '.join(left_over):.300} any more. To drop that: elt clean --models"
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
        *broken_files,
        *["An erase was cut short, or is still running. Run: elt erase"]
        * (erasures.read().pending is not None),
    ]
    return report


def _tests(project: Project) -> list[dict[str, Any]]:
    """Without those whose file has been deleted since."""
    folders = [project.dbt, *packages.folder(project).glob("*")]
    return [
        {"name": key.split(".")[2], **each}
        for key, each in reports.open_results().items()
        if any((folder / each["defined_in"]).exists() for folder in folders)
    ]
