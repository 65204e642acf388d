"""The names that tables and columns get. They are the same in every warehouse."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from elt.errors import Option, Refused

PARTITION = "_partition"
LOADED_AT = "_loaded_at"
# The last two columns of a synced table's files. They stay in the lake: see `pipeline/sync/compare.py`.
DIGESTS = ["_elt_slot", "_elt_mark"]  # of a row's key, and of all its values
DELETED = "_elt_deleted"  # true in a row that only says that its key is gone
SHARD = "_shard"
# The columns that a table's history adds. See `pipeline/sync/history.py`.
VALID_FROM, VALID_TO = "_valid_from", "_valid_to"
ROW_KEY = "_elt_key"  # a digest of the row's key, which all its versions share
VERSION = "_elt_version"  # it orders them
ENDS = "_elt_ends"  # true in a row that only ends the version before it
GAP = "_elt_gap"  # in a row that stands for a time whose versions may be missing: the reason
OF_HISTORY = (VALID_FROM, VALID_TO, ROW_KEY, VERSION, ENDS, GAP)
LEDGER = "_loaded_files"
DELETED_KEYS = "_elt_deleted_keys"

MAX_COLUMNS = 1000
MAX_NAME_BYTES = 63  # Postgres cuts longer names without a word
SYSTEM_COLUMNS = {"cmax", "cmin", "ctid", "rowid", "tableoid", "xmax", "xmin"}

_CREDENTIALS_END = (
    r"(pass_?(word|wd|phrase)[s\d]?|jwt|pwd|_pw|secrets?|otp_?(seed|key)|secret_key_base"
    r"|(api|access|secret|private|encryption|signing)_?keys?"
    r"|(api|access|auth|refresh|session)_?tokens|token|credentials?|(recovery|backup)_?codes?)"
    r"(_?(hash|hashed|digest|salt|enc|encrypted|ciphertext|sha\d+|md5))?"
)
_CREDENTIAL = re.compile(
    rf"(?!(is|must|needs?|use|can|requires?)_|has(?!h)|next|prev|page|continuation|sync)\w*?{_CREDENTIALS_END}"
)
# For Arrow: it finds all JSON text with such a key, and a little more.
CREDENTIAL_AS_KEY = (
    "(?i)" + _CREDENTIALS_END.replace("_", "[^a-z0-9]+").replace("+?", "*") + r'[^a-z0-9"]*"\s*:'
)


def digest(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).lower()


def _identifier(name: str) -> str:
    if "\0" in name:
        raise Refused(f"The name {name!r} holds a NUL character. Rename it.")
    name = fold(name)
    if len(name.encode()) <= MAX_NAME_BYTES:
        return name
    return f"{name.encode()[: MAX_NAME_BYTES - 9].decode(errors='ignore')}_{digest(name)}"


def table_name(name: str) -> str:
    table = _identifier(name)
    if table in ("", LEDGER, DELETED_KEYS):
        raise Refused(f"{name!r} cannot name a table. Choose another name.")
    return table


def column_name(name: str) -> str:
    column = _identifier(name)
    return f"{column}_" if column in SYSTEM_COLUMNS else column


def is_credential(column: str) -> bool:
    """Such as `password_hash` or `apiToken`, and not `password_changed_at` or `has_password`."""
    return bool(_CREDENTIAL.fullmatch(re.sub(r"\W+", "_", fold(column)).strip("_")))


def width(columns: Iterable[str]) -> int:
    """Without those that a sync adds."""
    return sum(column not in (DELETED, SHARD, *DIGESTS, *OF_HISTORY) for column in columns)


def check_width(columns: int, limit: int = MAX_COLUMNS) -> None:
    if columns > limit:
        raise Refused(
            f"There are {columns:,} columns, and the limit is {limit:,}. "
            "Split the table, or nest some of the columns in one."
        )


def column_names(given: Sequence[str]) -> list[str]:
    """The warehouse's name for each of a file's columns."""
    check_width(width(given))
    taken: dict[str, str] = {}
    for position, name in enumerate(given, 1):
        column = column_name(name) or f"column_{position}"
        if column in (PARTITION, LOADED_AT):
            raise Refused(
                f"The loader writes the column {column} itself. Rename {name!r}, or select it under another name in a query."
            )
        if column in taken:
            raise Refused(
                f"The columns {taken[column]!r} and {name!r} would both be named {column!r}. "
                "Rename one, in the source or with the option ",
                Option("columns"),
                ".",
            )
        taken[column] = name
    return list(taken)


def synced_table(into: str, source_table: str) -> str:
    """`into` with a plain form of the source table's name in place of `{table}`."""
    plain = re.sub(r"[^a-z0-9]+", "_", fold(source_table)).strip("_")
    if not source_table.isascii():  # two such names may have the same plain letters
        plain = f"{plain}_{digest(source_table)}".lstrip("_")
    return table_name(into.replace("{table}", plain))


def history_table(table: str) -> str:
    """No source's table gets two underscores in a row, so one named `orders_history` is not in the way."""
    return table_name(f"{table}__history")
