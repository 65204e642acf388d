from datetime import UTC, datetime
from decimal import Decimal

from airflow.sdk import dag, task


def tables():
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    moment = datetime(2024, 1, 2, tzinfo=UTC)
    frame = pd.DataFrame(
        {"n": pd.array([2**60, None], "Int64"), "kind": pd.Categorical(["b", "a"]), "at": moment},
        index=pd.Index(["x", "y"], name="key"),
    )
    arrow = pa.table({"s": pa.array([1], pa.timestamp("s")), "d": [Decimal("0.10")], "l": [[1]]})
    return {"pandas": frame, "nested": [pl.DataFrame({"u": [2**64 - 1], "at": [moment]}), arrow]}


@dag
def xcom_tables():
    @task
    def push():
        return tables()

    @task
    def pull(got):
        import pandas.testing
        import polars.testing

        expected = tables()
        pandas.testing.assert_frame_equal(got["pandas"], expected["pandas"])
        polars.testing.assert_frame_equal(got["nested"][0], expected["nested"][0])
        assert got["nested"][1].equals(expected["nested"][1])

    pull(push())


xcom_tables()
