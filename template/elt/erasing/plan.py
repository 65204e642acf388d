"""Finds what an erase would remove, and changes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from elt import lake, warehouse
from elt.erasing import earlier_rows
from elt.errors import Refused
from elt.lake import erasures, layout, state, storage, versions
from elt.pipeline import drop
from elt.project import Project, paths
from elt.readers import erasure
from elt.readers.columns import FileColumns
from elt.readers.erasure import Rule
from elt.tables import names
from elt.tables.ranking import Ranking
from elt.transform import keepers, lineage
from elt.wording import some_of


@dataclass
class Plan:
    project: Project
    nodes: list[lineage.Node]
    rules: list[tuple[str, Rule]]  # each with its table, or none for all
    histories: list[tuple[str, Rule]] = field(
        default_factory=list
    )  # for this erase alone, such as keys whose latest row goes
    rows: dict[str, int] = field(default_factory=dict)  # by relation
    goes_by: dict[str, list[str]] = field(default_factory=dict)  # the columns of each keeper
    tables: set[str] = field(default_factory=set)  # the raw ones that have such a column
    addresses: set[str] = field(default_factory=set)  # the email addresses in those rows
    proposals: list[str] = field(default_factory=list)  # more arguments, by foreign keys
    former: list[str] = field(
        default_factory=list
    )  # more still: rows of which only past versions match

    def own(self, table: str) -> list[Rule]:
        return [rule for name, rule in self.rules + self.histories if name in ("", table)]


def find(project: Project, pairs: Sequence[tuple[str, str]], shard: str | None = None) -> Plan:
    """It also finishes an erase that was cut short. An empty `shard` means all, and None that nobody has said."""
    warehouse.check_lake()
    known, nodes = erasures.read(), lineage.read(project)
    tables = sorted(
        filter(drop.is_ours, {ref.table for ref in (*lake.contents(), *versions.recorded())})
    )
    kept = keepers.among(nodes)
    values: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, value in pairs:
        table, _, column = names.fold(name).removeprefix("raw.").partition(".")
        is_table = column and table in (*tables, *(each.node.name for each in kept))
        values[
            (table, names.column_name(column)) if is_table else ("", names.column_name(name))
        ].append(value)
    states = state.read_all()
    given = [
        (t, replace(erasure.rule_for([c], each), shard=shard or ""))
        for (t, c), each in values.items()
    ]
    kept_versions = {known.history_of: name for name, known in states.items() if known.history_of}
    found = Plan(
        project,
        nodes,
        given + [(kept_versions[t], rule) for t, rule in given if t in kept_versions],
    )
    hashed = {column for each in states.values() for column in each.hashed | each.private}
    found.histories += [
        (table, replace(erasure.rule_for_hashes(rule.columns, rule.values), shard=rule.shard))
        for table, rule in found.rules
        if rule.columns[0] in hashed and any("@" in value for value in rule.values)
    ]
    for entry in known.entries if known.pending is not None else ():
        (found.histories if entry.is_history else found.rules).append(
            (entry.table, Rule(entry.columns, entry.digests, shard=entry.shard))
        )
    unused = set(values)
    shards = sorted({name for each in states.values() for name in each.shards})
    if shard and shard not in shards:
        raise Refused(f"There is no shard {shard!r}. There are: {some_of(shards, 500) or 'none'}.")
    for table in tables:
        columns = _count(found, table)
        if shard is None and table in states and states[table].shards:
            _check_is_one_person(
                {c: each for (t, c), each in values.items() if t in ("", table)}, table, columns
            )
        unused -= {(t, c) for t, c in unused if t in ("", table) and Rule([c], ()).fits(columns)}
    for keeper in kept:
        node, rules = keeper.node, keeper.own_rules(found.rules + found.histories)
        unused -= {(t, c) for t, c in unused if t in ("", node.name) and keeper.column_for(t, c)}
        read = [
            t
            for t in node.tables
            if found.rows.get(f"raw.{t}") or (known.pending or {}).get(f"raw.{t}")
        ]
        if rules:
            found.rows[node.relation] = keeper.count(rules)
            found.goes_by[node.relation] = sorted({c for rule in rules for c in rule.columns})
        elif read and (question := keeper.has_no_column(read[0])):
            raise question
    if unused:
        table, column = min(unused)
        raise Refused(
            f"{f'raw.{table} has no' if table else 'No table has the'} column {column!r}. Nothing was erased. `elt status` lists the tables."
        )
    return found


def _check_is_one_person(values: dict[str, list[str]], table: str, columns: set[str]) -> None:
    """Each shard has its own customer 4711. An address or a UUID is the same person everywhere."""
    for column, each in values.items():
        is_unique = all("@" in value or erasure.UUID.fullmatch(value) for value in each)
        if Rule([column], ()).fits(columns) and not is_unique:
            raise Refused(
                f"raw.{table} has shards, and in each that {column} may be another person's. Nothing was erased. "
                "Name the shard with --shard, or give --all-shards."
            )


def _count(found: Plan, table: str) -> set[str]:
    """Notes what the table would lose. Returns its columns."""
    rules, ranking = (
        found.own(table),
        earlier_rows.ranking_of(table) if found.own(table) else Ranking(),
    )
    targets, columns, rows = list(_references_to(found.nodes, table)), set[str](), 0
    key, keys, referred = ranking.key, set[str](), defaultdict[str, set[str]](set)
    files, follows, row_keys = {}, state.read(table).history_of, dict[str, str]()
    own_key = [c for c in state.read(follows).synced_key if c != names.SHARD] if follows else []
    with paths.scratch() as scratch:
        for number, (partition, entry) in enumerate(
            warehouse.entries(table).items() if rules else ()
        ):
            if storage.get(layout.place(table, partition).path, file := scratch / str(number)):
                files[file] = entry
                columns |= (types := FileColumns(file).types).keys()
                mails = [c for c in types if "mail" in c]
                fields = [c for c in types if lineage.plain(c) in (each[0] for each in targets)]
                for batch in erasure.matching(file, rules, [*key, *own_key, *fields, *mails]):
                    found.addresses.update(
                        v for c in mails for v in batch[c].to_pylist() if "@" in str(v)
                    )
                    rows += len(batch)
                    if key and {*key} <= types.keys():
                        keys.update(filter(None, erasure.joined(batch, key).to_pylist()))
                    if len(own_key) == 1:
                        values = erasure.joined(batch, own_key).to_pylist()
                        row_keys |= zip(batch[names.ROW_KEY].to_pylist(), values, strict=True)
                    for target, child, column in targets:
                        for own in (c for c in fields if lineage.plain(c) == target):
                            referred[f"{child}.{column}"].update(
                                filter(None, erasure.joined(batch, [own]).to_pylist())
                            )
        if rows and key:
            earlier = earlier_rows.find(table, files, ranking, keys, rules)
            found.histories += (
                [(table, erasure.rule_for(key, earlier.keys))] if earlier.keys else []
            )
            found.rules += [(table, rule) for rule in earlier.rules]
            found.addresses |= earlier.addresses
            rows += earlier.rows
            found.former += [
                f"{follows}.{own_key[0]}={v}" for k, v in row_keys.items() if k not in earlier.keys
            ]
        columns |= (
            _columns_of_other_files(table, scratch)
            if rules and not any(r.fits(columns) for r in rules)
            else set()
        )
    if any(rule.fits(columns) for rule in rules):
        found.tables.add(table)
        found.rows[f"raw.{table}"] = rows
    for name, each in referred.items():
        child, _, column = name.partition(".")
        named = {
            v
            for t, rule in found.rules
            if t in ("", child) and list(rule.columns) == [column]
            for v in rule.values
        }
        found.proposals += [f"{name}={value}" for value in sorted(each - named)]
    return columns


def _columns_of_other_files(table: str, scratch: Path) -> set[str]:
    """Those that were replaced, dropped or refused, or that no warehouse has yet."""
    columns: set[str] = set()
    every = storage.own_files_under(layout.table_versions(table)) + storage.files_under(
        layout.table_folder(table)
    )
    for number, path in enumerate(each for each in every if each.endswith(".parquet")):
        if storage.get(path, file := scratch / f"other-{number}"):
            columns |= FileColumns(file).types.keys()
            file.unlink()
    return columns


def _references_to(nodes: list[lineage.Node], table: str) -> Iterator[tuple[str, str, str]]:
    """By dbt's `relationships` tests: the plain name of its column, and the raw table and column that refer to that."""
    read = {node.id: node.tables for node in nodes}
    for model, column, parents, target in (node.refers for node in nodes if node.refers):
        other = next((each for each in parents if each != model), model)
        if read.get(other) == [table] and len(read.get(model, ())) == 1:
            with warehouse.opened(child := read[model][0]) as held:
                own = [
                    name
                    for name in (held.types if held else ())
                    if lineage.plain(name) == lineage.plain(column)
                ]
            yield from ((lineage.plain(str(target)), child, name) for name in own)
