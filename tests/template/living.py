"""A project as its user has changed it, and what an update must keep of that."""

import json

from projects import files_of, run


def live_in(project):
    """Returns the text that each edited file must keep."""
    project.write("data/orders.csv", "id,total\n1,2.5\n")
    project.elt("new", "orders", "--from", "data/orders.csv")
    project.elt("load", "data/orders.csv", "--table", "orders")
    project.write(".env", project.read(".env") + "AIRFLOW_CONN_CRM='sqlite:///hush'\n")
    project.edit("dags/nyc_taxi_elt.py", "timedelta(days=125)", "timedelta(days=150)")
    (project.path / "dbt/tests/nyc_taxi_each_day_appears_once.sql").unlink()
    project.run("uv", "add", "--frozen", "humanize")
    project.run("uv", "add", "--frozen", "--dev", "tabulate")
    project.edit("config/airflow.cfg", "parallelism = 16", "parallelism = 24")
    project.write(
        "config/airflow.cfg", project.read("config/airflow.cfg") + "\n[api]\ninstance_name = Ours\n"
    )
    pools = json.loads(project.read("config/pools.json"))
    pools["ours"] = {"slots": 2, "description": "Added"}
    project.write("config/pools.json", json.dumps(pools, indent=2) + "\n")
    project.write("config/pools.override.json", '{"heavy": {"slots": 1}}\n')
    return [
        ("dags/orders.py", "data/orders.csv"),
        ("dbt/models/staging/orders/stg_orders.sql", "total"),
        ("pyproject.toml", '"humanize"'),
        ("config/airflow.cfg", "parallelism = 24"),
        ("config/airflow.cfg", "instance_name = Ours"),
        ("config/pools.json", '"ours"'),
        ("config/pools.override.json", "heavy"),
    ]


def private_files(project):
    paths = [project.path / ".env", *(project.path / ".elt").rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def update_and_check(project, edits, **changes):
    private = private_files(project)
    project.update(**changes)
    assert run("git", "ls-files", "--unmerged", cwd=project.path).stdout == ""
    for name, content in files_of(project.path).items():
        assert b"<" * 7 not in content and not name.endswith(".rej"), name
    for name, text in edits:
        assert text in project.read(name), name
    assert private_files(project) == private
    json.loads(project.read("config/pools.json"))
