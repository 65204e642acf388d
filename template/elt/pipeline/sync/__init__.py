"""Keeps a raw table in step with a source whose rows change, by reading only the changes.

tables.py                 one of a DAG's tables
database.py, records.py   what to read from a source, given the cursor
changelog.py              the raw table: numbered partitions, in which a key's last row counts
options.py                which of a DAG's options are for which table
row_sets.py               compares and cuts Parquet files by key
"""

from datetime import timedelta

OVERLAP = timedelta(minutes=10)
DELETED = "_elt_deleted"  # true in a row that only says that its key is gone
ALLOW_MASS_DELETE = "allow_mass_delete"  # a DAG's param
