"""Metrics on a real Prometheus, OpenLineage's events, and the task `export`."""

import json
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import urlopen

import jsonschema
import pytest
import referencing
import yaml
from projects import code_blocks, wait_for
from servers import PROMETHEUS, Files, free_port, http_server, running

pytestmark = pytest.mark.slow

TESTED = "models: [{name: total, columns: [{name: amount, data_tests: [not_null]}]}]"


@pytest.fixture
def sales(make_project):
    project = make_project(example=False)
    project.write("data/sales.csv", "id,amount\n1,5\n")
    project.elt("new", "sales", "--from", "data/sales.csv")
    project.write(
        "dbt/models/marts/total.sql", "select sum(amount) as amount from {{ ref('stg_sales') }}"
    )
    project.write("dbt/models/marts/total.yml", TESTED)
    return project


def test_a_real_prometheus_scrapes_with_the_token_and_fires_the_rules(sales, tmp_path):
    sales.elt("run", "sales")
    sales.edit("dbt/models/marts/total.sql", "sum(amount)", "cast(null as int)")
    assert sales.elt("run", "sales", check=False).returncode
    for day in ("2024-03-01", "2024-03-03"):
        sales.elt("load", "data/sales.csv", "--table", "days", "--partition", day)
    assert 'elt_table_rows{table="days"} 2.0' in sales.elt("status", "--prometheus").stdout
    token = next(line for line in sales.read(".env").split() if "METRICS_TOKEN" in line).partition(
        "="
    )[2]
    (tmp_path / "elt-token").write_text(token)

    with sales.dev():
        with pytest.raises(HTTPError, match="401"):
            urlopen(f"{sales.url}/elt/metrics")
        documented = code_blocks("docs/monitoring.md", "yaml")[0].replace(
            "127.0.0.1:8080", sales.url.partition("//")[2]
        )
        settings = yaml.safe_load(documented.replace("/path/to/project", str(sales.path)))
        settings["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
        place = f"127.0.0.1:{free_port()}"

        def ask(query):
            try:
                with urlopen(f"http://{place}/api/v1/query?query={quote(query)}") as answer:
                    return [each["metric"] for each in json.load(answer)["data"]["result"]]
            except OSError:
                return []

        with running([PROMETHEUS, f"--web.listen-address={place}"], cwd=tmp_path):
            wait_for(lambda: len(ask("ALERTS{alertstate='firing'}")) >= 3, "the alerts", 90)
            assert {
                (a["alertname"], a.get("table") or a["dag"])
                for a in ask("ALERTS{alertstate='firing'}")
            } == {
                ("EltRunFailed", "sales"),
                ("EltTableHasGaps", "days"),
                ("EltMartIsHeldBack", "marts.total"),
            }
            assert (
                ask("elt_pool_slots{pool='warehouse'}")
                and ask("elt_xcom_bytes > 0")
                and ask("elt_dag_run_seconds > 0")
            )


@pytest.fixture
def schemas(real_data):
    found = [json.loads(file.read_text()) for file in real_data.glob("openlineage/*.json")]
    return found or pytest.skip("REAL_DATA has no openlineage/; see docs/testing.md")


def test_a_run_reports_its_lineage_as_the_specification_says(schemas, sales):
    class Collector(Files):
        def do_POST(self):
            events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(201)
            self.end_headers()

    events = []
    with http_server(handler=Collector) as server:
        sales.write(".env", f"{sales.read('.env')}OPENLINEAGE_URL={server.url}\n")
        sales.elt("run", "sales")
    registry = referencing.Registry().with_resources(
        (s["$id"], referencing.Resource.from_contents(s)) for s in schemas
    )
    datasets = [each for event in events for each in event["inputs"] + event["outputs"]]
    facets = [
        f
        for each in datasets
        for f in (each.get("facets", {}) | each.get("inputFacets", {})).values()
    ]
    for each in events + facets:
        schema = {"$ref": each.get("schemaURL") or each["_schemaURL"]}
        jsonschema.validate(
            each, schema, registry=registry, format_checker=jsonschema.FormatChecker()
        )

    done = {e["job"]["name"]: e for e in events if e["eventType"] == "COMPLETE"}
    assert len(events) == 2 * len(done)
    edges = {
        (a["name"], b["name"]) for e in done.values() for a in e["inputs"] for b in e["outputs"]
    }
    chain = [
        "data/sales.csv",
        "warehouse.raw.sales",
        "warehouse.staging.stg_sales",
        "warehouse.marts.total",
    ]
    assert edges == set(zip(chain, chain[1:], strict=False))  # noqa: RUF007
    assert (
        done["sales.dbt_build.total"]["outputs"][0]["facets"]["schema"]["fields"][0]["name"]
        == "amount"
    )
    (checked,) = done["sales.dbt_build.total.test"]["inputs"]
    assert checked["inputFacets"]["dataQualityAssertions"]["assertions"] == [
        {"assertion": "not_null_total_amount", "success": True}
    ]

    sales.write("data/sales.csv", "id,amount\n1,6\n")
    assert "Lineage could not be reported" in sales.elt("run", "sales").stdout


def test_the_manuals_dag_sends_a_mart_once_it_is_published(sales):
    dag = (
        code_blocks("docs/exporting.md", "python")[0]
        .replace("marts.revenue", "marts.total")
        .replace("sftp://partner@/in", "out")
    )
    sales.write("dags/to_partner.py", dag)
    with sales.dev():
        wait_for(lambda: len(sales.metadata("select 1 from serialized_dag")) == 2, "the DAGs")
        sales.call("/api/v2/dags/to_partner", {"is_paused": False}, "PATCH")
        sales.elt("run", "sales")
        (file,) = wait_for(lambda: list(sales.path.glob("out/revenue_20*.csv")), "the export", 90)
    assert file.read_text() == "amount\n5\n" and file.name in sales.elt("status").stdout
