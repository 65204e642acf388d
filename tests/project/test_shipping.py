"""Which files go into an image or a bundle."""

import pytest
from projects import commit, files_of

SHIP = """
import sys
from pathlib import Path
from elt.deploy import shipping
from elt.project import env_file
from elt.project import current_project
shipping.copy(current_project(), ["dags", *shipping.project_folders(current_project())], Path(sys.argv[1]))
shipping.refuse_secrets(Path(sys.argv[1]), env_file.read())
"""
POLICY = """
from pathlib import Path
from elt.airflow.internals import parse_dags
import os
os.environ.update(ELT_SETUP="stack", AIRFLOW__CORE__EXECUTOR="KubernetesExecutor")
dags = parse_dags(Path("dags").absolute()).dags
task = dags["pods"].get_task("heavy")
print("said", type(task.pool).__name__, task.executor_config["pod_override"].spec.containers[0].resources.limits)
print("said", [task.task_id for task in dags["nyc_taxi_elt"].tasks if task.executor_config])
"""


def test_code_goes_and_secrets_and_data_stay(make_project, tmp_path):
    project = make_project()
    project.write("dbt/packages.yml", "packages:\n  - local: ../ours\n")
    project.write("ours/dbt_project.yml", "name: ours\n")
    for name in ("config/key.json", "dags/.env", "dbt/target/run.sql", "data/a.csv", "maps/b.csv"):
        project.write(name, "x")
    project.write(".gitignore", project.read(".gitignore") + "key.json\n/maps/\n")
    commit(project.path)
    project.write("dags/not_committed.py", "")
    project.write("dags/reads.py", "SOURCES = 'data/{date}.csv', 'maps/b.csv', 'text/csv'")
    said = project.run("python", "-c", SHIP, tmp_path, AIRFLOW__ELT__SHIP_FOLDERS="maps").stderr
    assert said.count("warning") == 1 and "reads.py reads data/" in said
    shipped = files_of(tmp_path).keys()
    assert {
        "dags/not_committed.py",
        "dbt/dbt_packages/ours/dbt_project.yml",
        "maps/b.csv",
    } <= shipped
    assert not {"config/key.json", "dbt/target/run.sql", "data/a.csv"} & shipped
    assert not (tmp_path / "dags/.env").exists()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("TOKEN = 'hush-hush-hush'", "the value of CRM_TOKEN"),
        ("PASSWORD = 'hush/in/a/url'", "the password of AIRFLOW_CONN_CRM"),
        ('{"key": "-----BEGIN PRIVATE KEY-----\\n' + "A" * 64, "a private key"),
    ],
)
def test_a_file_with_a_secret_is_refused(make_project, tmp_path, text, named):
    project = make_project(example=False)
    project.write(
        ".env",
        "CRM_TOKEN=hush-hush-hush\nAIRFLOW_CONN_CRM=postgres://me:hush%2Fin%2Fa%2Furl@db/crm\n",
    )
    project.write("dags/crm.py", text)
    said = project.run("python", "-c", SHIP, tmp_path, check=False).stderr
    assert f"dags/crm.py holds {named}" in said and "hush" not in said


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["workload", "minimal"])
def test_heavy_work_gets_a_larger_pod_under_every_layout(make_project, layout):
    project = make_project(pool_layout=layout)
    project.add_dag("pods")
    said = project.elt("exec", "python", "-c", POLICY).stdout.splitlines()
    assert [line for line in said if line.startswith("said")] == [
        "said str {'cpu': '2', 'memory': '6Gi'}",
        "said []",
    ]
