"""Rules from the vendors' documents that no stand-in enforces. They are kept apart from our dialects."""

import re

TOKEN = re.compile(
    r"""(?P<text>'(?:\\.|''|[^'\\])*'|\"\"\".*?\"\"\"|\$\$.*?\$\$)|(?P<name>`(?:\\.|[^`\\])*`|"(?:""|[^"])*")"""
    r"|(?P<comment>--[^\n]*|/\*.*?\*/)",
    re.DOTALL,
)
DDL = r"(create|alter|drop|truncate)\b"
# For each warehouse, what must not occur in a statement. Texts read as 't' there, and quoted names as "n".
BARRED = {
    "bigquery": {
        r"\bas (big)?numeric ?\(|\bas string ?\(": "a cast takes no size",
        r"\b_(partition|table_|file_|row_timestamp|_root__|colidentifier|change_type)": "a barred name",
        r"^alter table (?!\S+ (add column|set options))": "only ADD COLUMN is used",
        r"\bclone\b": "clones of clones end at a depth of three",
        r"^drop table .*cascade$": "only a dataset is dropped with CASCADE",
    },
    "snowflake": {
        r"^alter table (?!\S+ (add column|rename to|alter \S+ comment ))": "a type cannot be altered",
        r"\b(rowid|ctid)\b": "rows have no address",
    },
    "redshift": {
        r"^alter table (?!\S+ (add column|drop column|rename))": "a type cannot be altered",
        r"^alter table .* add column .*, ?add column": "one column is added at a time",
        r"^create view (?!.*with no schema binding$)": "a bound view pins its columns",
        r"^(create|alter) .*table [^(]*\(.*\b(text|json|jsonb|bytea)[,)]": "not a type, or a short one",
        r"\b(rowid|ctid)\b": "rows have no address",
    },
}
MOST_TABLES = 100  # that one transaction of BigQuery's may change
CHANGED_TABLE = re.compile(r"(?i)\s*(?:insert into|delete from|update|merge into)\s+(\S+)")
# A table that is named so stands for one with `require_partition_filter` on `day`.
UNFILTERED = re.compile(r"(?is)\bfrom \S*filtered_\w+`(?!.*\bwhere\b.*\bday\b)")
BARRED_NAMES = {
    "bigquery": r"(?i)^_(partition|table_|file_|row_timestamp|_root__|colidentifier|change_(type|timestamp|sequence_number))"
    r"""|[^\w\s&%=+:'<>#|\u0300-\u036f\u0900-\u097f-]""",  # of the marks, those that tests use
    "snowflake": r"^[a-z_][a-z0-9_]*$",  # no unquoted name would find it
    "redshift": r"^(oid|insertxid|deletexid)$",
}


def split(sql):
    """The statements of a script as they were sent."""
    blanked = TOKEN.sub(
        lambda token: " " * len(token[0]) if token["comment"] else "x" * len(token[0]), sql
    )
    return [sql[found.start() : found.end()] for found in re.finditer(r"[^;\s][^;]*", blanked)]


def outline(statement):
    plain = TOKEN.sub(
        lambda token: "'t'" if token["text"] else '"n"' if token["name"] else " ", statement
    )
    return " ".join(plain.lower().split())


def faults(warehouse, sent):
    """Each rule that one of the recorded statements breaks."""
    in_transaction = set()
    found = [
        f"a mart is missing between two statements: {each['sql']}"
        for each in sent
        if re.search(r"(?i)drop table if exists \S*marts\S*;\s*create", each["sql"])
    ]
    for each in sent if warehouse == "bigquery" else ():
        changed = {found[1] for found in map(CHANGED_TABLE.match, split(each["sql"])) if found}
        found += [f"too many tables in a transaction: {each['sql']}"] * (len(changed) > MOST_TABLES)
        unfiltered = (
            s for s in split(each["sql"]) if UNFILTERED.search(s) and not s.startswith("create")
        )
        found += [f"no filter on the partitions: {statement}" for statement in unfiltered]
    for session, statement in [
        (each["session"], part) for each in sent for part in split(each["sql"])
    ]:
        plain = outline(statement)
        broken = [why for pattern, why in BARRED[warehouse].items() if re.search(pattern, plain)]
        names = [token["name"][1:-1] for token in TOKEN.finditer(statement) if token["name"]]
        if warehouse == "snowflake":  # dbt's unit tests make up names of their own
            names = [name for name in names if f'as "{name}"' not in statement]
        broken += [f"the name {name}" for name in names if re.search(BARRED_NAMES[warehouse], name)]
        if re.fullmatch("begin( transaction)?", plain):
            in_transaction.add(session)
        elif re.match("commit|rollback", plain):
            in_transaction.discard(session)
        elif session in in_transaction and warehouse != "redshift" and re.match(DDL, plain):
            broken.append("DDL in a transaction")
        found += [f"{why}: {statement}" for why in broken]
    return found
