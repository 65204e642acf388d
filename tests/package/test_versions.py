"""Files that were renamed, copied or revised count once."""

import os
import time

import pytest
from test_junk import unloaded

from elt import Refused, lake, sources, warehouse
from elt.pipeline.load import load_all
from elt.project import Project
from elt.tables import file_names


class Folder:
    def __init__(self, path, store):
        self.path, self.store, self.pattern = path, store, "**/*.csv"

    def write(self, name, *values, age=0):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("a\n" + "".join(f"{value}\n" for value in values))
        os.utime(file, (0, time.time() - age))

    def run(self, **options):
        """The table's values, which the lake must have too."""
        found = sources.find(f"{self.path}/{self.pattern}")
        refs = [lake.fetch(file, table="t", partition=name, **options) for name, file in found]
        if problems := load_all(refs).problems:
            raise Refused(problems[0])
        values = [value for (value,) in self.store.rows("select a from raw.t order by _loaded_at")]
        stored = [value for ref in lake.contents() for value in lake.read(ref)["a"].to_pylist()]
        assert sorted(stored) == sorted(values) and not unloaded()
        return values


@pytest.fixture
def folder(tmp_path, store_of):
    return Folder(tmp_path / "in", store_of("duckdb"))


@pytest.fixture
def keyed(tmp_path, monkeypatch):
    def with_order(order):
        (tmp_path / "dbt/models").mkdir(parents=True)
        (tmp_path / "dbt/models/stg_t.sql").write_text(
            f"select row_number() over (partition by id order by {order}, {{{{ position_in_file() }}}} desc) "
            "from {{ source('s', 't') }}"
        )
        monkeypatch.setattr("elt.project._found", Project(tmp_path))

    return with_order


@pytest.mark.parametrize("name", ["sales.csv", "archive/orders.csv", "orders_old.csv"])
def test_a_renamed_file_keeps_one_partition(tmp_path, store, name):
    folder = Folder(tmp_path / "in", store)
    folder.write("orders.csv", 1, 2)
    folder.run()
    (folder.path / "archive").mkdir()
    (folder.path / "orders.csv").rename(folder.path / name)
    assert folder.run() == [1, 2]
    folder.write(name, 1, 3)
    assert folder.run() == [1, 3]


@pytest.mark.parametrize(
    "name", ["orders (1).csv", "Copy of orders.csv", "orders - Kopie.csv", "bak/orders.csv"]
)
def test_a_copy_does_not_double_the_rows(folder, name):
    folder.write("orders.csv", 1)
    folder.write(name, 1)
    assert folder.run() == folder.run() == [1]
    assert list(warehouse.entries("t")) == ["orders.csv"]


def test_a_copy_that_is_loaded_already_is_removed(folder):
    for name in ("orders.csv", "orders (1).csv"):
        folder.write(name, 1)
        folder.store.load({"a": [1]}, name)
    assert folder.run() == [1]


def test_parts_just_load_even_if_they_are_equal(folder):
    for name in ("part-1.csv", "part-2.csv", "part-10.csv"):
        folder.write(name, 1)
    assert folder.run() == [1, 1, 1]
    (folder.path / "part-1.csv").unlink()
    assert folder.run() == [1, 1, 1]


def test_equal_files_with_unlike_names_are_held_back(folder):
    folder.write("east.csv", 1)
    folder.write("west.csv", 1)
    with pytest.raises(Refused, match=r"west\.csv has the same rows as east\.csv"):
        folder.run()
    assert folder.run(force=True) == folder.run() == [1, 1]


@pytest.mark.parametrize("pattern", ["*.csv", "plan_{month}.csv", "plan_{month}*.csv"])
def test_a_revision_is_refused_until_the_dag_says_what_it_does(folder, pattern):
    folder.pattern = pattern
    folder.write("plan_2026-10.csv", 5, age=200)
    folder.write("plan_2026-11.csv", 1, age=100)
    folder.run()
    folder.write("plan_2026-11_v2.csv", 2)
    with pytest.raises(
        Refused, match=r"_v2.csv may be a version of plan_2026-11.csv.*'replace'.*'add'"
    ):
        folder.run()
    assert folder.store.column("a") == [5, 1]
    assert folder.run(revisions="add") == [5, 1, 2]
    assert folder.run(revisions="replace") == folder.run(revisions="replace") == [5, 2]
    (folder.path / "plan_2026-11_v2.csv").unlink()
    assert folder.run(revisions="replace") == [5, 2]


def test_a_longer_name_replaces_nothing_and_is_held_back_only_with_like_rows(folder):
    folder.write("sales.csv", 1, 2, age=100)
    folder.write("sales_web.csv", 3, 4)
    assert folder.run(revisions="replace") == [1, 2, 3, 4]
    folder.write("sales2.csv", 1, 2, 5)
    with pytest.raises(Refused, match="may be a revision"):
        folder.run(revisions="replace")


def test_a_revision_that_is_loaded_first_leaves_the_older_file_out(folder):
    folder.write("stock.csv", 1, age=100)
    folder.run()
    folder.write("Copy of stock.csv", 2)
    assert folder.run(revisions="replace") == [2]


@pytest.mark.parametrize("pattern", ["*.csv", "{date}.csv"])
def test_the_next_days_file_may_equal_one_that_was_taken_away(folder, pattern):
    folder.pattern = pattern
    folder.write("2024-01-01.csv", 1, age=100)
    folder.run()
    (folder.path / "2024-01-01.csv").unlink()
    folder.write("2024-01-02.csv", 1, age=-1)
    assert folder.run() == [1, 1]


def test_a_file_that_is_renamed_to_another_date_is_held_back(folder):
    folder.pattern = "{date}.csv"
    folder.write("2024-01-01.csv", 1, age=100)
    folder.run()
    (folder.path / "2024-01-01.csv").rename(folder.path / "2024-01-02.csv")
    with pytest.raises(Refused, match="elt drop t --partition 2024-01-01"):
        folder.run()


def test_with_a_key_the_file_that_was_modified_last_is_loaded_last(folder, keyed):
    keyed("_loaded_at desc")
    folder.write("b.csv", 1, age=300)
    folder.write("a.csv", 3, age=100)
    assert folder.run() == [1, 3]
    folder.write("a_v2.csv", 2, age=200)  # it comes late, with its old time
    assert folder.run() == [1, 2, 3]
    folder.write("b.csv", 4)
    assert folder.run() == [2, 3, 4]


def test_a_model_that_goes_by_name_is_not_given_the_older_version(folder, keyed):
    keyed("_partition desc")
    folder.write("a.csv", 1, age=100)
    folder.write("a-fixed.csv", 2)
    with pytest.raises(Refused, match="order by `_loaded_at desc`"):
        folder.run()


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("a_v1.csv", "a_v2.csv", True),
        ("a.csv", "A FINAL (2).csv.gz", True),
        ("a.csv", "a.xlsx", True),
        ("a_draft.csv", "a_final.csv", True),
        ("a.csv", "a2.csv", True),
        ("a.csv", "a_part2.csv", False),
        ("user.csv", "users.csv", False),
        ("a_1.csv", "a_10.csv", False),
        ("x/a.csv", "y/a.csv", False),
        ("a.north.csv", "a.south.csv", False),
        ("a_2024-01.csv", "a_2024-02.csv", False),
    ],
)
def test_which_names_are_versions(one, other, expected):
    assert file_names.may_be_versions(one, other) == expected
    for name, rival in [(one, other), (other, one)] if expected else ():
        assert rival.lower().startswith(tuple(file_names.starts_of_versions(name)))
