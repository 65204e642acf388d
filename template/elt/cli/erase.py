"""`elt erase`"""

import shlex
import sys
from argparse import Namespace
from pathlib import Path

from elt import warehouse
from elt.cli.console import loaded_airflow
from elt.cli.output import confirm, table
from elt.erasing import erase, traces
from elt.erasing.plan import Plan, find
from elt.errors import Refused
from elt.lake import erasures, exports
from elt.project import settings
from elt.tables import names
from elt.transform import forgetting, leftovers, parsed, sources
from elt.wording import counted

OUT_OF_REACH = (
    "the source itself",
    "backups, and a bucket's own versions",
    "a warehouse's time travel, query history, write-ahead log and free pages",
    "what others have copied from the marts",
    "the same person under a column, or a field of JSON, that was not named",
)


def main(args: Namespace) -> None:
    pairs = [_pair(text, f"Argument {n}") for n, text in enumerate(args.pairs, 1)] + _from_file(
        args.file
    )
    known = erasures.read()
    if not pairs and known.pending is None:
        past = [
            (f"{each.at:%Y-%m-%d %H:%M}", name, rows)
            for each in known.done
            for name, rows in each.rows.items()
        ]
        if not past:
            raise Refused("Say whom to erase, as in: elt erase customers.id=4711")
        print(table(("erased, UTC", "from", "rows"), past))
        return
    if args.shard and args.all_shards:
        raise Refused("Give either --shard or --all-shards.")
    plan = find(args.project, pairs, "" if args.all_shards else args.shard)
    with loaded_airflow("erase"):
        found = traces.Traces(pairs, plan.addresses, plan.tables)
    _show(plan, found)
    if args.dry_run:
        _show_readers(plan)
        return
    confirm(args, "Nothing was erased.")

    def forget_traces() -> None:
        with loaded_airflow("erase"):  # found anew, since runs may have gone on while it asked
            traces.Traces(pairs, plan.addresses, plan.tables).forget()

    print(erase(plan, forget_traces))
    print(f"Erased {counted(sum(plan.rows.values()), 'row')}. Later runs leave them out.")


def _show(plan: Plan, found: traces.Traces) -> None:
    print(table(("table", "rows"), sorted(plan.rows.items())))
    for name, columns in sorted(plan.goes_by.items()):
        print(f"In {name}, it goes by {', '.join(columns)}.")
    if plan.proposals:
        print(
            f"Foreign keys point at these rows. To erase those rows too, add: {shlex.join(plan.proposals):.2000}"
        )
    if plan.former:
        print(
            f"Of some rows, only past versions have that value. If the present ones are this person's too, add: {shlex.join(plan.former):.2000}"
        )
    readers = [n for n in plan.nodes if n.relation and not n.snapshot and plan.tables & {*n.tables}]
    copies = forgetting.Copies.find(plan.nodes)
    also = [
        *copies.relations,
        *(f"the environment {name}" for name in copies.environments),
        *found.listed(),
        *(
            [f"{counted(len(copies.reports), 'file')} of dbt's earlier results"]
            if copies.reports
            else []
        ),
        "those values in this project's logs",
    ]
    print("This cannot be undone. It also removes:", *also, sep="\n  ")
    if rebuilt := sorted(node.relation for node in readers if not node.keeps_its_rows):
        print("It builds these again in full:", *rebuilt, sep="\n  ")
    kept = [
        *(
            f"{n.relation}, which keeps its rows"
            for n in readers
            if n.keeps_its_rows and n.relation not in plan.rows
        ),
        *(f"{name}, which `elt` has not stored" for name in copies.unknown),
        *(
            f"{name}, until `elt clean --models`"
            for name in leftovers.for_certain(warehouse.connect(), plan.nodes)
        ),
    ]
    made = {node.relation: node for node in plan.nodes}
    for sent in exports.read_all():
        if sent.relation not in made or any(
            plan.rows.get(name)
            for name in (sent.relation, *(f"raw.{t}" for t in made[sent.relation].tables))
        ):
            more = (
                f" and {counted(len(sent.files) + sent.older - 1, 'earlier file')}"
                if len(sent.files) > 1
                else ""
            )
            kept.append(
                f"the export of {sent.relation} to {max(sent.files, key=lambda f: sent.files[f].at)}{more}"
            )
    print("It cannot reach:", *OUT_OF_REACH, *kept, sep="\n  ", flush=True)


def _show_readers(plan: Plan) -> None:
    """The columns to which the named ones lead."""
    selectors = [
        each.selector for each in sources.raw_tables(plan.project) if each.table in plan.tables
    ]
    if not selectors:
        return
    from elt.transform import columns  # it imports sqlglot

    with parsed.opened(plan.project, target := warehouse.connect()) as dbt:
        lineage = columns.compiled(dbt, " ".join(selectors))
    named = {
        (
            f"{settings.raw_schema()}.{table}",
            target.dialect.column(rule.columns[-1].partition(".")[0]).lower(),
        )
        for table in plan.tables
        for rule in plan.own(table)
        if rule.columns[-1] != names.ROW_KEY
    }
    if readers := lineage.downstream(named):
        print("Those values are also in:", *readers, sep="\n  ")


def _from_file(name: str | None) -> list[tuple[str, str]]:
    if not name:
        return []
    try:
        text = sys.stdin.read() if name == "-" else Path(name).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Refused(
            f"Cannot read {name}: {getattr(error, 'strerror', 'it is not UTF-8')}. Give a text file in UTF-8."
        ) from None
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    if not (
        found := [
            _pair(line, f"Line {n} of {name}") for n, line in lines if line and line[0] != "#"
        ]
    ):
        raise Refused(f"{name} names nobody. Write one COLUMN=VALUE on each line.")
    return found


def _pair(text: str, where: str) -> tuple[str, str]:
    if len(text) > 1 and text[0] == text[-1] == '"':  # as a spreadsheet saves it
        text = text[1:-1].replace('""', '"')
    column, _, value = map(str.strip, text.partition("="))
    if not (column and value):
        raise Refused(
            f"{where} is not like customers.id=4711 or email=a@example.com. Nothing was erased."
        )
    return column, value
