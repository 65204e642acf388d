"""Every command and flag."""

import os
from argparse import REMAINDER, Action, ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from elt.cli.completion import dag_names


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # too slow an import for every command

        print(f"elt {version('copier-elt')}")
        parser.exit()


def parse(arguments: list[str]) -> Namespace:
    parser = build()
    if "_ARGCOMPLETE" in os.environ:  # set by the shell; other calls are spared the import
        import argcomplete

        argcomplete.autocomplete(parser)
    return parser.parse_args(arguments)


def build() -> ArgumentParser:
    parser = ArgumentParser(prog="elt", description="Run and inspect this project's pipelines.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, stack: bool = False) -> Any:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if stack:
            added.add_argument("--stack", action="store_true", help="use the running stack")
        return added.add_argument

    flag = command("run", "Run a DAG through Airflow.", stack=True)
    flag("dag", metavar="DAG").completer = dag_names
    flag("--from", dest="first", metavar="P", help="first partition: 2024-03 or 2024-03-01")
    flag("--to", dest="last", metavar="P", help="last partition, included (default: the first)")
    flag("--param", **_pairs("KEY=VALUE"), help="a DAG param; the value is JSON, or else text")
    flag("--full", action="store_true", help="read everything again, and swap it in")
    some_shards: dict[str, Any] = {"action": "append", "default": [], "metavar": "S"}
    flag("--shard", **some_shards, help="only this shard; may be repeated")

    flag = command("load", "Load a file or URL into a raw table.", stack=True)
    flag("file", metavar="FILE")
    flag("--table", required=True, metavar="T")
    flag("--partition", default="all", metavar="P", help="the partition to replace (default: all)")
    flag("--force", action="store_true", help="skip the guards against a wrong file")
    _reader_flags(flag)

    flag = command("reload", "Load every file of the lake that the warehouse lacks.", stack=True)
    flag("--no-dbt", action="store_true", help="do not run dbt build afterwards")
    flag(
        "--take-over",
        action="store_true",
        help="the lake is gone: fill a new one from the warehouse",
    )

    flag = command("status", "Show what is loaded, and what needs a person.", stack=True)
    flag("table", nargs="?", metavar="TABLE", help="only this raw table, with its partitions")
    flag("--json", action="store_true", help="print JSON")
    flag(
        "--accept",
        action="store_true",
        help="load the held files of TABLE, and accept its unusual loads",
    )
    flag("--prometheus", action="store_true", help="print metrics in Prometheus's format")
    flag("--alert", action="store_true", help="also send an alert for sources that have gone stale")

    flag = command("retype", "Change a column's type in the lake and the warehouse.", stack=True)
    flag("table", metavar="TABLE")
    flag("types", nargs="+", type=_pairs("COLUMN=TYPE")["type"], metavar="COLUMN=TYPE")
    flag("--decimal", metavar="C", help="for text that becomes a number: . or ,")
    flag("--date-order", metavar="O", help="for text that becomes a date: dmy, mdy or ymd")
    flag("--no-dbt", action="store_true", help="do not build its models afterwards")

    flag = command("drop", "Remove a table or a partition from lake and warehouse.", stack=True)
    flag("table", metavar="TABLE")
    flag("--partition", metavar="P", help="only this partition")
    flag("--yes", action="store_true", help="do not ask")
    flag("--no-dbt", action="store_true", help="do not build its models afterwards")

    flag = command("undo", "Take back a table's last load, drop or retype.", stack=True)
    flag("table", metavar="TABLE")
    flag("--shard", metavar="S", help="only this shard")
    flag("--partition", metavar="P", help="only this partition")
    flag("--yes", action="store_true", help="do not ask")
    flag("--no-dbt", action="store_true", help="do not build its models afterwards")

    flag = command(
        "verify", "Compare a DAG's tables with their source, value by value.", stack=True
    )
    flag("dag", metavar="NAME").completer = dag_names
    flag("--json", action="store_true", help="print JSON")
    flag("--shard", **some_shards, help="only this shard; may be repeated")
    flag("--repair", action="store_true", help="mend what differs, and build the models")

    flag = command("erase", "Erase a person's rows everywhere, and keep them out.", stack=True)
    flag(
        "pairs",
        nargs="*",
        metavar="[TABLE.]COLUMN=VALUE",
        help="with none: show or finish past ones",
    )
    flag("--from", dest="file", metavar="FILE", help="one such pair on each line")
    flag("--shard", metavar="S", help="only in this shard")
    flag("--all-shards", action="store_true", help="the value means one person in every shard")
    flag("--dry-run", action="store_true", help="only show the rows of each table")
    flag("--yes", action="store_true", help="do not ask")

    flag = command("remove", "Remove a source's DAG, staging models and data.", stack=True)
    flag("name", metavar="NAME").completer = dag_names
    flag("--yes", action="store_true", help="do not ask")

    selection: dict[str, Any] = {"nargs": "*", "metavar": "SELECT", "help": "as for dbt's --select"}
    flag = command("build", "Build, test and publish the models that are out of date.", stack=True)
    flag("select", **selection)
    flag("--env", metavar="NAME", help="publish nothing: build what differs into NAME_marts")
    flag("--full-refresh", action="store_true", help="build each from nothing, changed or not")
    flag("--drop", action="store_true", help="remove the environment")

    flag = command("diff", "Show what your changes would do to the marts.", stack=True)
    flag("select", **selection)
    flag("--env", metavar="NAME", help="build into this environment, and keep it")
    flag("--json", action="store_true", help="print JSON")
    flag("--markdown", action="store_true", help="print Markdown, with no cell values")
    flag("--values", action="store_true", help="with --markdown: also sums and example rows")

    flag = command("lineage", "Show where a column comes from, and what reads it.", stack=True)
    flag("column", metavar="[TABLE|MODEL].COLUMN")
    flag("--json", action="store_true", help="print JSON")

    flag = command("export", "Send a published model out, as one file.", stack=True)
    flag("model", metavar="MODEL")
    flag(
        "--to",
        required=True,
        metavar="TARGET",
        help="a path or URL that ends in .parquet, .csv, .jsonl or .xlsx; may have {date}",
    )
    flag("--force", action="store_true", help="send it even if that file was sent already")

    flag = command(
        "backup", "Copy the lake, Airflow's database and the secrets, encrypted.", stack=True
    )
    flag(
        "target",
        metavar="TARGET",
        help="a folder, s3://CONN_ID@bucket/folder or sftp://CONN_ID@/folder",
    )

    flag = command("restore", "Make a working project from a backup.", stack=True)
    flag("source", metavar="SOURCE", help="what `elt backup` was given")
    flag(
        "--at",
        metavar="TIME",
        help="the last backup up to that day or time, in UTC (default: the latest)",
    )
    flag(
        "--only",
        action="append",
        choices=["secrets", "lake", "airflow"],
        help="only this part; may be repeated",
    )

    flag = command("grant", "Let a role of the warehouse read the marts.", stack=True)
    flag("role", metavar="ROLE")

    flag = command("users", "Add, list or remove the logins of the stack's Airflow.")
    flag("action", choices=["add", "list", "remove"])
    flag("name", nargs="?", metavar="NAME")
    roles = ["viewer", "user", "op", "admin"]
    flag("--role", type=str.lower, choices=roles, default="viewer", help="default: viewer")

    flag = command("docs", "Serve dbt's docs and lineage on loopback.", stack=True)
    flag("--port", type=int, help="default: the first free one from 8081")
    flag("--out", metavar="FILE", help="write the page to a file, and do not serve it")

    flag = command("sql", "Run a read-only query in the warehouse.", stack=True)
    flag("query", metavar="QUERY")
    flag("--csv", action="store_true", help="print every row as CSV")

    flag = command("new", "Write a DAG, a dbt source, a staging model and tests for a source.")
    flag("name", metavar="NAME").completer = dag_names
    sources = "a file, glob or URL, maybe with {hour}, {date} or {month}; connection:CONN_ID, or connection:a,b for shards; api:CONN_ID/PATH; singer:PACKAGE; or python"
    flag("--from", dest="source", metavar="SOURCE", help=sources)
    flag(
        "--update",
        action="store_true",
        help="bring NAME's DAG and staging up to date with its source",
    )
    flag("--dry-run", action="store_true", help="with --update: only show what it would do")
    flag("--key", action="append", default=[], metavar="COLUMN", help="keep each key's latest row")
    flag("--order-by", metavar="COLUMN", help="with --key: the column that says which is latest")
    flag("--partition", metavar="P", help="the day or month to look at")
    flag("--table", action="append", default=[], metavar="T", help="of a connection, to copy")
    flag(
        "--schema",
        metavar="S",
        help="of a connection: copy all its tables, or those of --table. With a *, each match is a shard",
    )
    flag(
        "--cursor", metavar="COLUMN", help="a time or a number that grows with each change of a row"
    )
    flag("--deletes", action="store_true", help="follow deleted rows, as is the default")
    flag("--log", action="store_true", help="follow the database's log of changes, with no scan")
    tables: dict[str, Any] = {"action": "extend", "nargs": "*", "metavar": "TABLE"}
    flag("--history", **tables, help="keep each version of each row, in all tables or in these")
    flag("--since-param", metavar="PARAM", help="of an API: the parameter that takes the cursor")
    flag("--openapi", metavar="FILE", help="of an API: its description, in which --table is found")
    flag("--paging", metavar="HOW", help="of an API, if it cannot be told, such as none or page:p")
    flag("--records", metavar="PLACE", help="of an API: where an answer has its list")
    flag("--body", metavar="JSON", help="of an API whose lists need POST: what to send")
    flag(
        "--graphql", metavar="FILE", help="of a GraphQL API: the query, which has Relay's pageInfo"
    )
    flag("--query", metavar="SQL", help="for a connection: the query to copy")
    flag("--date-column", metavar="COLUMN", help="for a connection: cut into partitions by it")
    flag("--every", choices=["hour", "day", "month"], help="unless a placeholder says it")
    _reader_flags(flag)

    flag = command("dev", "Start Airflow's UI and scheduler, with no Docker.")
    flag("--port", type=int, help="default: the first free one from 8080")

    command("up", "Build and start the stack, and wait until it is healthy.")
    flag = command("down", "Stop the stack. Its data stays.")
    flag("--volumes", action="store_true", help="delete the stack's data too")

    flag = command("image", "Build the image for Kubernetes, push it, and print its name.")
    flag("--registry", metavar="R", help="default: ELT_REGISTRY in .env; with neither, no push")

    flag = command("bundle", "Gather all that an Airflow of your own needs to run the project.")
    flag("--out", default="build/bundle", metavar="FOLDER", help="default: build/bundle")
    flag("--no-example", action="store_true", help="leave the taxi example out")

    flag = command("doctor", "Check the set-up, its concurrency limits and XCom.", stack=True)
    flag("--json", action="store_true", help="print JSON")

    flag = command("clean", "Remove old XCom values, logs, dbt results and runs.", stack=True)
    flag("--older-than", type=_days, metavar="DAYS", help="for XCom and dbt results")
    flag("--dry-run", action="store_true", help="only say what would go")
    flag(
        "--models", action="store_true", help="instead, drop the marts that no model makes any more"
    )
    flag(
        "--yes", action="store_true", help="do not ask before dropping marts, or replication slots"
    )

    flag = command("exec", "Run a program, such as airflow or dbt, in the set-up.", stack=True)
    flag("program", metavar="PROGRAM")
    flag("arguments", nargs=REMAINDER, metavar="...")
    return parser


def reader_options(args: Namespace) -> dict[str, Any]:
    """The reader flags that were given, as the options of `lake.fetch`."""
    given = {
        name.removeprefix("read_"): value
        for name, value in vars(args).items()
        if name.startswith("read_") and value not in (None, [])
    }
    return given | {name: dict(given[name]) for name in ("types", "renamed") if name in given}


def _reader_flags(flag: Any) -> None:
    def option(name: str, **details: Any) -> None:
        flag(f"--{name.replace('_', '-')}", dest=f"read_{name}", **details)

    option("format", metavar="F", help="csv, tsv, json, jsonl, xlsx or parquet")
    option("encoding", metavar="E", help="default: utf-8")
    option("delimiter", metavar="C", type=lambda text: text.replace(r"\t", "\t"), help="; or \\t")
    option("no_quotes", action="store_true", default=None, help='a " is text, and encloses nothing')
    flag(
        "--quotes",
        dest="read_no_quotes",
        action="store_false",
        default=None,
        help="may enclose rows",
    )
    option("header_line", metavar="N", type=int, help="the header's line; 0 for none")
    option("skip_rows", metavar="N", type=int, help="rows to leave out below the header")
    option("skip_footer", metavar="N", type=int, help="rows to leave out at the end")
    option("totals", metavar="HOW", help="skip or keep rows of totals")
    option("columns", metavar="A,B", type=lambda text: text.split(","), help="names to use")
    option("types", **_pairs("COLUMN=TYPE"), help="a column's type; may be repeated")
    option("decimal", metavar="C", help="the decimal mark: . or ,")
    option("date_order", metavar="O", help="dmy, mdy or ymd")
    option("null_words", metavar="WORD", action="append", help="means null; may be repeated")
    for name, does in (
        ("drop", "never stored"),
        ("hash", "stored only as a keyed hash"),
        ("keep", "stored, though they seem private"),
    ):
        names: dict[str, Any] = {"action": "extend", "type": lambda text: text.split(",")}
        option(f"{name}_columns", metavar="A,B", **names, help=f"columns that are {does}")
    option("renamed", **_pairs("NEW=OLD"), help="a column's new name, and the table's")
    option("row_security", action="store_true", default=None, help="the database may hide rows")
    option("most_deleted", metavar="SHARE", type=float, help="of a partition that may go")
    option("revisions", choices=["replace", "add"], help="what a_v2.csv does to a.csv")
    option("member", metavar="PATTERN", help="the files to read of a zip or tar")
    option("pgp_key", metavar="CONN_ID", help="the connection with the key (default: pgp)")
    option("sheet", metavar="NAME", help="the sheet of a workbook")
    option("merged_cells", metavar="HOW", help="fill each with the value, or only the first")


def _pairs(shape: str) -> dict[str, Any]:
    def pair(text: str) -> tuple[str, str]:
        key, equals, value = text.rpartition("=") if shape == "COLUMN=TYPE" else text.partition("=")
        if not (key and equals):
            raise ArgumentTypeError(f"write {text!r} as {shape}")
        return key, value

    return {"action": "append", "default": [], "type": pair, "metavar": shape}


def _days(text: str) -> float:
    if not 0 <= float(text) <= 36_500:
        raise ArgumentTypeError("give a number of days from 0 to 36500")
    return float(text)
