import gzip
import io
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from elt import Refused


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def test_a_plain_file_enters_the_lake_byte_for_byte(read, home):
    content = parquet({"a": [1]})
    read(gzip.compress(content), "download")
    assert (home / "lake/raw/t/all.parquet").read_bytes() == content


def test_spark_timestamps_keep_their_range_and_their_digits(read):
    far = parquet({"a": [datetime(9999, 12, 31)]}, use_deprecated_int96_timestamps=True)
    assert read(far, "f.parquet") == {"a": [datetime(9999, 12, 31)]}
    fine = parquet({"a": pa.array([1], pa.timestamp("ns"))}, use_deprecated_int96_timestamps=True)
    with pytest.raises(Refused, match="does not fit timestamp exactly"):
        read(fine, "f.parquet")


def test_options_apply(read):
    content = parquet({"a": ["7"], "A": [2.0]})
    options = {"columns": ["a", "b"], "types": {"a": "integer", "b": "integer"}}
    assert read(content, "f.parquet", **options) == {"a": [7], "b": [2]}


@pytest.mark.parametrize("content", [b"", parquet({"a": [1]})[:-20]])
def test_a_cut_off_file_is_refused(read, content):
    with pytest.raises(Refused, match="not a whole Parquet file"):
        read(content, "f.parquet")
