"""The example, through `elt run`."""

import os
import shutil
import signal
import threading
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from servers import half_a_file, http_server

from scripts import make_sample

GREEN = ("--param", 'services=["green"]')
TOTALS = "select _partition, sum(trips), sum(revenue) from marts.daily_trips group by 1 order by 1"
JANUARY = "/trip-data/green_tripdata_2023-01.parquet"


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def site(project, tmp_path_factory):
    folder = shutil.copytree(project.path / "sample", tmp_path_factory.mktemp("site") / "tlc")
    with http_server(folder) as server:
        server.folder = folder
        server.arguments = ("run", "nyc_taxi_elt", "--param", f"source={server.url}", *GREEN)
        yield server


def expected(month):
    kept = [
        Decimal(str(trip["total_amount"]))
        for trip in make_sample.trips("green", month).to_pylist()
        if f"{trip['lpep_pickup_datetime']:%Y-%m}" == month and trip["fare_amount"] >= 0
    ]
    return f"{month},{len(kept)},{sum(kept):.2f}"


@pytest.mark.slow
def test_a_killed_run_is_completed_by_the_next_and_a_third_changes_nothing(project, site):
    started, killed = threading.Event(), threading.Event()
    site.trouble[JANUARY] = [lambda h: (half_a_file(h), started.set(), killed.wait(300))]
    with project.start(*site.arguments, "--from", "2023-01") as run:
        assert started.wait(300)
        os.killpg(run.pid, signal.SIGKILL)
    killed.set()
    assert not list(project.path.glob(".elt/lake/raw/green_trips/*"))

    site.trouble[JANUARY] = [half_a_file]
    said = project.elt(*site.arguments, "--from", "2023-01").stdout
    assert "retrying extract[0]" in said
    assert "raw.green_trips 2023-01: 400 rows loaded" in said
    assert "dbt: 6 models built, 15 tests passed" in said
    assert project.sql(TOTALS) == [expected("2023-01")]
    assert project.sql(
        "select reason, count(*) from marts.rejected_trips group by 1 order by 1"
    ) == [
        "negative fare,4",
        "outside the month,2",
    ]

    january = "select * from marts.daily_trips where _partition = '2023-01' order by pickup_date"
    before = project.sql(january)
    said = project.elt(*site.arguments, "--from", "2023-01", "--to", "2023-02").stdout
    assert "2023-01: 400 rows already loaded" in said
    assert said.count("models built") == 1
    assert "column ehail_fee, empty so far, is now double" in said
    assert project.sql(january) == before
    assert project.sql(TOTALS) == [expected("2023-01"), expected("2023-02")]


@pytest.mark.slow
def test_marts_follow_an_emptied_file_and_an_abnormal_one_fails_with_no_retry(project, site):
    project.elt(*site.arguments, "--from", "2023-01", "--to", "2023-02")
    january, february = (make_sample.trips("green", month) for month in ("2023-01", "2023-02"))
    pq.write_table(january[:0], site.folder / JANUARY[1:])
    project.elt("load", site.url + JANUARY, "--table=green_trips", "--partition=2023-01", "--force")
    fares = pa.concat_arrays(
        [pc.abs(february["fare_amount"]).chunk(0)[:12], pa.array([-1.0] * 388)]
    )
    february = february.set_column(february.column_names.index("fare_amount"), "fare_amount", fares)
    pq.write_table(february, site.folder / "trip-data/green_tripdata_2023-02.parquet")
    (site.folder / "trip-data/green_tripdata_2023-03.parquet").write_bytes(b"cut off")

    done = project.elt(*site.arguments, "--from", "2023-02", "--to", "2023-04", check=False)
    assert done.returncode == 1
    assert "nyc_taxi_rejected_share_is_normal" in done.stdout
    assert "not a whole Parquet file" in done.stdout
    assert "green_tripdata_2023-04.parquet answered 403" in done.stdout
    assert (done.stdout.count("FAILED"), done.stdout.count("retrying")) == (2, 0)
    assert (project.path / done.stderr.split("Airflow's log: ")[1].strip()).exists()
    trips = "select _partition, sum(trips) from marts.daily_trips group by 1 order by 1"
    assert project.sql(trips) == ["2023-01,394", "2023-02,394"]
    project.elt("undo", "green_trips", "--yes")
    assert project.sql(trips) == ["2023-02,394"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nope"], "There is no DAG 'nope'"),
        (["nyc_taxi_elt", "--from", "1999-01"], "before the DAG's start_date"),
        (["nyc_taxi_elt", "--param", "services=green"], "--param services"),
    ],
)
@pytest.mark.slow
def test_a_wrong_request_is_refused(project, arguments, message):
    done = project.elt("run", *arguments, "--param", "source=sample", check=False)
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.slow
def test_the_real_files_give_the_known_figures(make_project, real_data):
    project = make_project()
    tlc = real_data / "tlc"
    for file in sorted(tlc.glob("trip-data/*"), reverse=True)[:-1]:
        service, _, month = file.stem.split("_")
        project.elt("load", file, "--table", f"{service}_trips", "--partition", month)
    project.elt("run", "nyc_taxi_elt", "--from", "2023-01", "--param", f"source={tlc}", *GREEN)
    assert project.sql(TOTALS) == [
        "2023-01,68031,1487749.03",
        "2023-02,64600,1419204.56",
        "2023-03,71839,1608530.81",
        "2025-01,9982,268632.43",
        "2025-02,4728,127528.86",
        "2025-11,46749,1183692.87",
    ]
    assert project.sql("select count(*), count(zone), count(service_zone) from raw.zones") == [
        "265,265,265"
    ]
