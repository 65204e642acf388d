"""Loads New York's taxi trips, a month at a time, and builds the marts on them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import Param, dag, task

from elt import (
    RETRIES,
    Ref,
    dbt_build,
    lake,
    load,
    monthly,
    pool,
    recent_partitions,
    skip_if_unpublished,
)

TLC = "https://d37ci6vzurychx.cloudfront.net"
SERVICES = ["yellow", "green"]


@dag(
    schedule=monthly,
    start_date=datetime(2011, 1, 1, tzinfo=UTC),
    max_active_runs=1,
    default_args=RETRIES,
    params={
        "source": Param(TLC, type="string", description="A URL or a folder; try `sample`"),
        "services": Param(SERVICES, type="array", items={"enum": SERVICES}, uniqueItems=True),
    },
    doc_md=__doc__,
)
def nyc_taxi_elt() -> None:
    @task(pool=pool("warehouse"))
    def files(**context: Any) -> list[dict[str, str]]:
        # The TLC publishes about two months late, so a run looks four months back, and for any gap.
        return [
            {"service": service, "month": month}
            for service in context["params"]["services"]
            for month in recent_partitions(4, table=f"{service}_trips")
        ]

    @task(pool=pool("extract", source="nyc_taxi"))
    def extract(service: str, month: str, **context: Any) -> Ref:
        url = f"{context['params']['source']}/trip-data/{service}_tripdata_{month}.parquet"
        with skip_if_unpublished(month, within=timedelta(days=125)):
            return lake.fetch(url, table=f"{service}_trips", partition=month)

    @task(pool=pool("extract", source="nyc_taxi"))
    def extract_zones(**context: Any) -> Ref:
        url = f"{context['params']['source']}/misc/taxi_zone_lookup.csv"
        return lake.fetch(url, table="zones")

    trips = load.expand(ref=extract.expand_kwargs(files()))
    zones = load.override(task_id="load_zones")(extract_zones())
    [trips, zones] >> dbt_build("source:nyc_taxi+")


nyc_taxi_elt()
