"""One project goes from stack to stack by `copier update`, and keeps its data all the way.

Each stack loads a new month through its scheduler. The two tests at the end put the steps together.
"""

import itertools
import json
import sqlite3
from contextlib import closing
from urllib.error import HTTPError

import psycopg
import pyarrow.parquet as pq
import pytest
from browsers import logged_in
from playwright.sync_api import expect, sync_playwright
from private_template import served
from projects import CHOICES, commit, copy_template, run, wait_for
from servers import GIT_TOKEN
from stacks import Stack
from warehouse_under_test import CLOUDS

from elt.deploy import ports
from scripts import make_sample

pytestmark = pytest.mark.docker

QUESTIONS = ("infra", "executor", "warehouse", "xcom_backend")
STACKS = [
    dict(zip(QUESTIONS, values.split(), strict=True))
    for values in (
        "compose celery postgres parquet",
        "compose local postgres database",
        "compose celery duckdb object_storage",
        "terraform celery duckdb database",
        "terraform local duckdb parquet",
        "terraform local postgres object_storage",
    )
]
MONTHS = [f"2023-{month:02}" for month in range(1, 8)]
MARTS = """
select _partition, service, cast(pickup_date as text), trips, revenue from marts.daily_trips
union all
select _partition, service, reason, count(*), sum(total) from marts.rejected_trips group by 1, 2, 3
"""
LOAD_THE_SAMPLE = """
from elt import lake, sources, warehouse
for service in ("yellow", "green"):
    for month, file in sources.find(f"sample/trip-data/{service}_tripdata_{{month}}.parquet"):
        warehouse.load(lake.fetch(file, table=f"{service}_trips", partition=month))
"""
# The first stack's image, which has every choice's packages. It is left for the next run's cache.
IMAGE = "copier-elt-tests"
EXAMPLE = ("run", "nyc_taxi_elt", "--param", "source=sample")


@pytest.fixture
def stack(tmp_path_factory):
    source = copy_template(tmp_path_factory.mktemp("source"))
    commit(source)
    stack = Stack(source, tmp_path_factory.mktemp("stack") / "my project", **STACKS[0])
    stack.write(".env", "")
    stack.write("config/tap_tiny.txt", "six==1.17.0\n")
    stack.set(
        ELT_PORT=ports.free_port(18080),  # while the stack is down, an `elt dev` could take 8080
        # So that a dead worker or scheduler is noticed sooner.
        AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT=30,
        AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL=5,
    )
    for service, month in itertools.product(("yellow", "green"), MONTHS):
        file = f"sample/trip-data/{service}_tripdata_{month}.parquet"
        pq.write_table(make_sample.trips(service, month), stack.path / file)
    stack.run("python", "-c", LOAD_THE_SAMPLE)
    stack.elt(*EXAMPLE, "--from", MONTHS[0])
    stack.embedded, stack.months = sorted(stack.sql(MARTS)), []
    try:
        stack.said = stack.elt("up").stdout
        run("docker", "tag", stack.name, IMAGE)
        yield stack
    finally:
        stack.elt("down", "--volumes")
        run("docker", "rmi", stack.name, check=False)


def become(stack, index, build=False, **variables):
    stack.update(**STACKS[index])
    stack.set(ELT_IMAGE=None if build else IMAGE, **variables)
    stack.elt("up")


def next_month(stack):
    stack.months.append(MONTHS[len(stack.months)])
    return (*EXAMPLE, "--stack", "--from", stack.months[-1])


def check_marts(stack):
    expected = [row for row in stack.embedded if row[:7] in stack.months]
    assert len(expected) > 50 * len(stack.months)
    assert sorted(stack.sql(MARTS, "--stack")) == expected


def hosts(stack):
    latest = "select run_id from dag_run order by id desc limit 1"
    return set(stack.metadata(f"select hostname from task_instance where run_id = ({latest})"))


def run_and_check(stack, executor):
    assert "400 rows loaded" in stack.elt(*next_month(stack)).stdout
    check_marts(stack)
    workers = {container["Config"]["Hostname"] for container in stack.containers("worker")}
    assert hosts(stack) == (workers if executor == "celery" else {"scheduler"})
    assert len(workers) == (2 if executor == "celery" else 0)


def test_each_pair_of_answers_occurs():
    bundled = CHOICES | {"warehouse": [kind for kind in CHOICES["warehouse"] if kind not in CLOUDS]}
    bundled["executor"] = ["local", "celery"]
    for one, other in itertools.combinations(QUESTIONS, 2):
        pairs = {(answers[one], answers[other]) for answers in STACKS}
        assert pairs == set(itertools.product(bundled[one], bundled[other]))


def celery_and_postgres_under_compose(stack):
    assert stack.url in stack.said
    run_and_check(stack, "celery")
    assert stack.metadata("select is_paused from dag") == ["t"]
    assert stack.metadata("select run_type from dag_run") == ["manual"]
    report = stack.doctor("--stack")
    assert (report["faults"], report["warnings"]) == ([], [])


NO_CREDENTIALS = """
import os, socket, urllib.request
assert os.getuid() != 0
with socket.create_connection(("broker", 6379)) as broker:
    broker.sendall(b"PING\\r\\n")
    print(broker.recv(7).decode())
try:
    urllib.request.urlopen("http://lake:8333/lake/raw/zones/all.parquet")
except urllib.error.HTTPError as error:
    print(error.code)
print(socket.socket().connect_ex(("lake", 8888)) != 0)
"""


def the_image_has_each_taps_packages(stack):
    place = "from elt.sources.singer import environment as e; print(e.programs(e.Path('config/tap_tiny.txt')))"
    script = f'cd "$(python -c "{place}")" && ./python -c "import six; print(six.__file__)"'
    assert run("docker", "exec", stack.id_of("cleaner"), "sh", "-c", script).stdout.startswith(
        "/opt/taps/"
    )


def nothing_lets_a_stranger_in(stack):
    with pytest.raises(HTTPError, match="401"):
        stack.call("/api/v2/dags")
    with pytest.raises(psycopg.OperationalError, match="permission denied"):
        stack.warehouse("airflow")
    answers = run("docker", "exec", stack.id_of("cleaner"), "python", "-c", NO_CREDENTIALS)
    assert answers.stdout.split() == ["-NOAUTH", "403", "True"]
    published = [
        (entry["service"], binding["HostIp"])
        for entry in stack.shape()
        for bindings in entry["ports"].values()
        for binding in bindings
    ]
    assert published == [("api-server", "127.0.0.1"), ("postgres", "127.0.0.1")]

    logs = [run("docker", "logs", container["Id"]) for container in stack.containers()]
    files = ["sh", "-c", "find /data/logs /data/commands -type f -exec cat {} +"]
    logs.append(run("docker", "exec", stack.id_of("cleaner"), *files))
    logs.append(run("docker", "history", "--no-trunc", stack.name))
    everything = "".join(log.stdout + log.stderr for log in logs)
    for name, value in stack.values().items():
        if name.endswith(("PASSWORD", "SECRET", "_KEY")):
            assert value not in everything, name


def a_second_project_gets_its_own_name_and_is_told_of_a_taken_port(stack, make_project):
    other = make_project(**STACKS[0])
    other.write(".env", f"ELT_PORT={stack.values()['ELT_PORT']}\n")
    assert "is taken by another program" in other.elt("up", check=False).stderr
    for name in ("COMPOSE_PROJECT_NAME", "ELT_WAREHOUSE_PORT"):
        assert f"{name}=" in other.read(".env")
        assert f"{name}={stack.values()[name]}\n" not in other.read(".env")


def a_run_outlives_a_killed_worker_and_restarts_of_store_broker_and_scheduler(stack):
    running = "select hostname from task_instance where state = 'running' and task_id like '{}%'"
    with stack.start(*next_month(stack)) as command:
        with stack.loads_held() as load_is_held:
            wait_for(lambda: stack.metadata(running.format("extract")), "an extract")
            run("docker", "restart", "--time=0", stack.id_of("lake"), stack.id_of("broker"))
            wait_for(load_is_held, "a load")
            mapped_load = running.format("load") + " and map_index >= 0 order by start_date"
            host = stack.metadata(mapped_load)[0]
            (worker,) = [c for c in stack.containers("worker") if c["Config"]["Hostname"] == host]
            run("docker", "rm", "--force", worker["Id"])
            run("docker", "restart", "--time=0", stack.id_of("scheduler"))
        said = command.communicate(timeout=600)[0]
    assert command.returncode == 0, said
    check_marts(stack)
    assert stack.sql("select count(*) from raw.green_trips", "--stack") == ["800"]

    (killed, *_) = stack.metadata(
        f"select run_id, map_index, try_number from task_instance_history "
        f"where hostname = '{host}' and task_id = 'load' order by start_date desc"
    )
    run_id, index, attempt = killed.split("|")
    path = f"/api/v2/dags/nyc_taxi_elt/dagRuns/{run_id}/taskInstances/load/logs/{attempt}"
    log = stack.as_admin(f"{path}?map_index={index}")
    assert "Filling up the DagBag" in json.dumps(log)


def data_and_login_survive_down(stack):
    stack.elt("down")
    assert stack.containers() == []
    assert "The stack is not running" in stack.elt("sql", "--stack", "select 1", check=False).stderr
    become(stack, 1)
    assert stack.as_admin("/api/v2/dags/nyc_taxi_elt/dagRuns")["total_entries"] == 2


def a_local_run_survives_its_scheduler(stack):
    with stack.start(*next_month(stack)) as command:
        with stack.loads_held() as load_is_held:
            wait_for(load_is_held, "a load")
            run("docker", "restart", "--time=0", stack.id_of("scheduler"))
        said = command.communicate(timeout=600)[0]
    assert command.returncode == 0, said
    check_marts(stack)
    assert hosts(stack) == {"scheduler"}


def a_new_warehouse_is_filled_from_the_lake(stack):
    become(stack, 2)
    assert stack.elt("reload", "--stack", "--no-dbt").stdout.count("400 rows loaded") == 6
    run_and_check(stack, "celery")
    stack.compose = stack.shape()


def xcom_objects(stack):
    code = """
import boto3, os
keys = {"aws_access_key_id": os.environ["ELT_LAKE_USER"], "aws_secret_access_key": os.environ["ELT_LAKE_SECRET"]}
store = boto3.client("s3", endpoint_url="http://lake:8333", **keys)
listed = store.list_objects_v2(Bucket="lake", Prefix="xcom/").get("Contents", [])
print(sum(not entry["Key"].endswith("/") for entry in listed))"""
    return int(run("docker", "exec", stack.id_of("cleaner"), "python", "-c", code).stdout)


def a_new_dag_needs_no_rebuild_and_clean_empties_the_stores_xcom(stack):
    stack.add_dag("xcom_patterns")
    stack.elt("run", "--stack", "xcom_patterns")
    stored = xcom_objects(stack)
    # As the daily service does when a day has passed.
    due = "import os; from elt.deploy.services import cleaner; os.utime('/data/cleaned', (0, 0)); cleaner.clean_if_due()"
    keep_none = "--env=AIRFLOW__ELT__XCOM_KEEP_DAYS=0"
    cleaned = run("docker", "exec", keep_none, stack.id_of("cleaner"), "python", "-c", due)
    assert stored > 0 and f"and {stored} objects" in cleaned.stdout
    assert xcom_objects(stack) == 0
    assert stack.metadata("select count(*) from xcom") == ["0"]


def clean_removes_old_logs_and_runs(stack):
    inside = ("docker", "exec", stack.id_of("cleaner"))
    run(*inside, "touch", "--date=100 days ago", "/data/logs/old.log")
    stack.metadata("update dag_run set start_date = '2020-01-01' where dag_id = 'xcom_patterns'")
    stack.elt("clean", "--stack")
    logs = run(*inside, "ls", "/data/logs").stdout.split()
    assert "old.log" not in logs and "dag_id=nyc_taxi_elt" in logs
    assert stack.metadata("select distinct dag_id from dag_run") == ["nyc_taxi_elt"]


def a_bi_tool_can_only_read(stack):
    with stack.warehouse(user="reader") as db:
        db.autocommit = True
        assert db.execute("select count(*) from marts.daily_trips").fetchone()[0] > 0
        for statement in (
            "table raw.zones",
            "table staging.stg_zones",
            "create table marts.t ()",
            "create schema s",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(statement)


def a_viewer_sees_the_status_and_starts_no_run(stack):
    password = (
        stack.elt("users", "add", "analyst", "--role", "viewer").stdout.split("with ")[1].split()[0]
    )
    with sync_playwright() as playwright:
        page = logged_in(playwright, stack.url, "analyst", password)
        page.get_by_label("Data status").click()
        expect(page.frame_locator("iframe").locator("body")).to_contain_text(
            "raw.zones", timeout=90_000
        )
        start = f"{stack.url}/api/v2/dags/nyc_taxi_elt/dagRuns"
        assert page.request.get(start).status == 200
        assert page.request.post(start, data={"logical_date": None}).status == 403
        assert "analyst  viewer" in stack.elt("users", "list").stdout
        stack.elt("users", "remove", "analyst")
        wait_for(lambda: page.request.get(start).status in (401, 403), "the session to end", 90)


SHARED_READ = """
from airflow.sdk import DAG
from elt import sync_tables

with DAG("large"):
    sync_tables("warehouse", {"ops.large": ["id"]}, into="large", readers=6)
"""


def two_workers_share_a_first_read(stack):
    with stack.warehouse() as db:
        db.execute("create schema ops; create table ops.large (id int primary key)")
        db.execute("insert into ops.large select generate_series(1, 1100000); analyze ops.large")
    stack.write("dags/large.py", SHARED_READ)
    stack.elt("run", "--stack", "large")
    shares = "task_instance join xcom using (dag_id, run_id, task_id, map_index) where task_id = 'first_read'"
    summed = f"select count(distinct hostname), sum(value::text::int) from {shares} and key = 'return_value'"
    assert stack.metadata(summed) == ["2|1100000"]
    assert stack.sql("select count(*), max(id) from raw.large", "--stack") == ["1100000,1100000"]
    (stack.path / "dags/large.py").unlink()


def up_again_restarts_nothing(stack):
    running = [stack.id_of("scheduler"), stack.id_of("api-server")]
    stack.elt("up")
    assert [stack.id_of("scheduler"), stack.id_of("api-server")] == running


def it_is_watched_and_repaired_from_outside(stack, tmp_path):
    (file := tmp_path / "zips.csv").write_text("zip\n10115\n")
    for day in ("2024-03-01", "2024-03-03"):
        stack.elt("load", "--stack", file, "--table", "zips", "--partition", day)
    status = stack.elt("status", "--stack", check=False)
    assert status.returncode == 1 and "lacks 2024-03-02" in status.stdout
    stack.elt("retype", "--stack", "zips", "zip=text")
    stack.run("bash", "-c", "echo y | elt drop --stack zips --partition 2024-03-03")
    assert stack.sql("select zip || '!' from raw.zips", "--stack") == ["10115!"]
    stack.elt("drop", "--stack", "zips", "--yes")
    stack.elt("status", "--stack")
    stack.elt("docs", "--stack", "--out", tmp_path / "docs.html")
    assert "daily_trips" in (tmp_path / "docs.html").read_text()


def terraform_gives_the_same_stack_and_takes_over_its_data(stack):
    stack.write("infra/Dockerfile", f"FROM {IMAGE}\n")  # Terraform builds, but installs nothing
    become(stack, 3, build=True)
    assert stack.shape() == stack.compose
    run_and_check(stack, "celery")
    stack.run("tofu", "-chdir=infra/terraform", "plan", "-detailed-exitcode")
    assert (stack.path / "infra/terraform/terraform.tfstate").stat().st_mode & 0o077 == 0


def the_executor_and_the_workers_are_variables_that_leave_image_and_data_alone(stack):
    def changes(*variables):
        tofu = ("tofu", "-chdir=infra/terraform")
        lines = stack.run(*tofu, "plan", "-json", *variables).stdout.splitlines()
        planned = [
            line["change"] for line in map(json.loads, lines) if line["type"] == "planned_change"
        ]
        return {change["resource"]["addr"]: change["action"] for change in planned}

    assert changes("-var=workers=3") == {'docker_container.airflow["worker-3"]': "create"}
    switched = changes("-var=executor=local")
    assert switched['docker_container.server["broker"]'] == "delete"
    assert not [name for name in switched if "postgres" in name or "lake" in name]

    kept = [stack.id_of("postgres"), stack.id_of("lake"), stack.containers("scheduler")[0]["Image"]]
    become(stack, 4, build=True)
    assert kept == [
        stack.id_of("postgres"),
        stack.id_of("lake"),
        stack.containers("scheduler")[0]["Image"],
    ]
    run_and_check(stack, "local")


def postgres_under_terraform_itself(stack):
    stack.elt("down")
    for name in ("terraform.tfstate", "terraform.tfstate.backup", ".terraform.lock.hcl"):
        (stack.path / "infra/terraform" / name).unlink()
    become(stack, 5, ELT_TERRAFORM="terraform")
    assert stack.elt("reload", "--stack", "--no-dbt").stdout.count("400 rows loaded") == 6
    run_and_check(stack, "local")
    stack.run("terraform", "-chdir=infra/terraform", "plan", "-detailed-exitcode")


def files_from_outside_and_from_s3_and_a_lake_of_ones_own(stack, tmp_path):
    (tmp_path / "-it's mine.csv").write_text("a\n1\n")
    loaded = stack.elt("load", "--stack", tmp_path / "-it's mine.csv", "--table", "mine")
    assert "1 row loaded" in loaded.stdout

    values = stack.values()
    extra = {"path": "s3://lake/own", "endpoint_url": "http://lake:8333"}
    own = {"login": values["ELT_LAKE_USER"], "password": values["ELT_LAKE_SECRET"], "extra": extra}
    code = """
from elt import lake, sources
for partition, file in sources.find("s3://lake@lake/raw/green_trips/{month}.parquet")[:2]:
    lake.fetch(file, table="copied", partition=partition)
print(*(ref.path for ref in lake.contents()))"""
    variable = f"AIRFLOW_CONN_LAKE={json.dumps({'conn_type': 'aws', **own})}"
    copied = stack.elt("exec", "--stack", "env", variable, "python", "-c", code)
    assert copied.stdout.splitlines()[-1] == "raw/copied/2023-01.parquet raw/copied/2023-02.parquet"


def with_an_outside_lake_the_bundled_store_is_not_started(stack):
    own = json.dumps({"conn_type": "fs", "extra": {"path": "/data/own"}})
    stack.set(AIRFLOW_CONN_LAKE=f"'{own}'")
    stack.elt("up")
    assert stack.containers("lake") == []
    assert stack.doctor("--stack")["faults"] == []
    stack.set(AIRFLOW_CONN_LAKE=None)
    stack.elt("up")
    assert "already loaded" in stack.elt("reload", "--stack", "--no-dbt").stdout


def it_backs_up_daily_with_all_of_its_env(stack, folder):
    stack.set(ELT_BACKUP_TO=(target := f"s3://lake@lake/{folder}"))
    stack.elt("up")
    cleaner = stack.id_of("cleaner")
    wait_for(lambda: "The backup " in run("docker", "logs", cleaner).stdout, "a backup", 180)
    code = f"""
import json, os
from elt.backups.vault import KEY, Vault
backup = (vault := Vault("{target}", os.environ[KEY])).read(*vault.backups())
print(json.dumps([backup.secrets, backup.airflow[0], list(backup.files)]))"""
    said = stack.elt("exec", "--stack", "python", "-c", code).stdout
    secrets, database, files = json.loads(said.splitlines()[-1])
    assert (secrets, database) == (stack.read(".env"), "Postgres")
    assert "raw/green_trips/2023-01.parquet" in files
    assert target in stack.elt("status", "--stack", check=False).stdout
    stack.set(ELT_BACKUP_TO=None)
    stack.elt("up")


def a_failed_init_fails_the_apply_and_only_volumes_deletes_data(stack):
    stack.set(ELT_POSTGRES_PASSWORD="wrong")
    failed = stack.elt("up", check=False)
    assert failed.returncode == 1
    assert "The init failed" in failed.stderr
    assert "password authentication failed" in failed.stderr
    volumes = ("docker", "volume", "ls", "--quiet", f"--filter=name={stack.name}")
    assert len(run(*volumes).stdout.split()) == 4
    stack.elt("down", "--volumes")
    assert (run(*volumes).stdout, stack.containers()) == ("", [])


def test_the_stack_runs_the_example_and_lets_no_stranger_in(stack):
    celery_and_postgres_under_compose(stack)
    nothing_lets_a_stranger_in(stack)
    the_image_has_each_taps_packages(stack)
    a_bi_tool_can_only_read(stack)


@pytest.mark.slow
def test_two_distant_stacks(stack):
    celery_and_postgres_under_compose(stack)
    a_viewer_sees_the_status_and_starts_no_run(stack)
    two_workers_share_a_first_read(stack)
    become(stack, 4)
    stack.elt("reload", "--stack", "--no-dbt")
    run_and_check(stack, "local")
    it_backs_up_daily_with_all_of_its_env(stack, "from-terraform")


@pytest.mark.slow
def test_a_backup_that_is_taken_during_runs_brings_a_lost_stack_back(stack, tmp_path):
    def source(*statements):
        with closing(sqlite3.connect(stack.path / "shop.db")) as db, db:
            list(map(db.execute, statements))

    source(
        "create table people (id int primary key, tier text)",
        "insert into people values (1, 'a'), (2, 'a')",
    )
    # If a restore switched the example on, its run must not leave this machine.
    example = "dags/nyc_taxi_elt.py"
    stack.write(example, stack.read(example).replace("Param(TLC,", 'Param("sample",'))
    stack.set(AIRFLOW_CONN_SHOP=f"'{json.dumps({'conn_type': 'sqlite', 'host': 'shop.db'})}'")
    stack.elt("new", "shop", "--from", "connection:shop", "--schema", "main", "--history")
    stack.elt("up")
    password = stack.elt("users", "add", "analyst").stdout.split("with ")[1].split()[0]
    stack.elt("run", "shop", "--stack")
    source("update people set tier = 'b' where id = 1")
    stack.elt("run", "shop", "--stack")
    stack.elt(*next_month(stack))
    with stack.start(*(second := next_month(stack))) as running:
        while running.poll() is None:
            stack.elt("backup", tmp_path / "backups", "--stack")
        assert running.returncode == 0, running.stdout.read()
    during = sorted(file.stem for file in tmp_path.glob("backups/backups/*"))
    history = (
        "select id, tier, _valid_from, _valid_to from staging.stg_shop_people_history order by 1, 2"
    )
    before, values = stack.sql(history, "--stack"), stack.values()
    stack.elt("export", "daily_trips", "--stack", "--to", tmp_path / "trips.csv")
    assert len((tmp_path / "trips.csv").read_text().splitlines()) > 50

    stack.elt("down", "--volumes")
    run("docker", "rmi", stack.name)
    stack.write(".env", f"ELT_IMAGE={IMAGE}\nELT_PORT={values['ELT_PORT']}\n")
    restore = ("restore", tmp_path / "backups", "--stack", "--at", during[len(during) // 2])
    stack.elt(*restore, ELT_BACKUP_KEY=values["ELT_BACKUP_KEY"])
    assert "has a stack already" in stack.elt(*restore, check=False).stderr
    assert len(before) == 3 and stack.sql(history, "--stack") == before
    assert stack.as_admin("/api/v2/dags/shop/dagRuns")["total_entries"] == 2
    stack.token = ""
    assert stack.call("/auth/token", {"username": "analyst", "password": password})["access_token"]
    source("update people set tier = 'c' where id = 2")
    assert "1 row new or changed" in stack.elt("run", "shop", "--stack").stdout
    assert stack.metadata("select dag_id from dag where not is_paused") == []
    stack.elt(*second)
    check_marts(stack)
    it_backs_up_daily_with_all_of_its_env(stack, "from-compose")


@pytest.mark.slow
def test_six_stacks(stack, make_project, tmp_path):
    celery_and_postgres_under_compose(stack)
    nothing_lets_a_stranger_in(stack)
    up_again_restarts_nothing(stack)
    it_is_watched_and_repaired_from_outside(stack, tmp_path)
    a_second_project_gets_its_own_name_and_is_told_of_a_taken_port(stack, make_project)
    a_run_outlives_a_killed_worker_and_restarts_of_store_broker_and_scheduler(stack)
    data_and_login_survive_down(stack)
    a_local_run_survives_its_scheduler(stack)
    with_an_outside_lake_the_bundled_store_is_not_started(stack)
    a_new_warehouse_is_filled_from_the_lake(stack)
    a_new_dag_needs_no_rebuild_and_clean_empties_the_stores_xcom(stack)
    clean_removes_old_logs_and_runs(stack)
    terraform_gives_the_same_stack_and_takes_over_its_data(stack)
    the_executor_and_the_workers_are_variables_that_leave_image_and_data_alone(stack)
    postgres_under_terraform_itself(stack)
    files_from_outside_and_from_s3_and_a_lake_of_ones_own(stack, tmp_path)
    with_an_outside_lake_the_bundled_store_is_not_started(stack)
    a_failed_init_fails_the_apply_and_only_volumes_deletes_data(stack)


@pytest.mark.slow
def test_a_private_templates_package_reaches_the_images_and_its_token_does_not(
    tmp_path, monkeypatch
):
    with served(tmp_path / "server", monkeypatch) as url:
        stack = Stack(url, tmp_path / "project", executor="celery")
        stack.run("uv", "lock")
        stack.write(".env", f"ELT_PORT={ports.free_port(18080)}\nELT_WORKERS=1\n")
        try:
            for infra, month in (("compose", "2023-01"), ("terraform", "2023-02")):
                stack.update(infra=infra)
                stack.elt("up")
                assert "tests passed" in stack.elt(*EXAMPLE, "--stack", "--from", month).stdout
            has_no_token(stack.name)
        finally:
            stack.elt("down", "--volumes")
            run("docker", "rmi", stack.name, check=False)
        stack.update(executor="kubernetes", warehouse="postgres")
        stack.run("uv", "lock")
    image = stack.elt("image").stdout.strip()
    try:
        assert "elt " in run("docker", "run", "--rm", image, "elt", "--version").stdout
        has_no_token(image)
    finally:
        run("docker", "rmi", image)


def has_no_token(image):
    places = ("/project", "/home", "/etc", "/opt/package", "/opt/venv")
    search = ["docker", "run", "--rm", "--user=0", image, "grep", "-rlF", GIT_TOKEN, *places]
    assert run(*search, check=False).returncode == 1
    assert GIT_TOKEN not in run("docker", "history", "--no-trunc", image).stdout
