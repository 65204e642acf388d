"""Under a real scheduler: the alert for a failed run, and the status page in a real browser."""

from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from browsers import logged_in
from playwright.sync_api import expect, sync_playwright
from projects import wait_for
from servers import alert_server

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
DAG = f"""
from datetime import timedelta
from airflow.sdk import DAG, task

with DAG("flood", is_paused_upon_creation=False):

    @task(retries=1, retry_delay=timedelta(0))
    def fail(n):
        raise ValueError("{MARKUP}")

    fail.expand(n=[1, 2, 3])
"""


def test_a_failed_run_is_announced_once_and_shown_as_text_behind_the_login(make_project):
    project = make_project(example=False)
    project.write("dags/flood.py", DAG)
    project.write("a.csv", "a\n1\n")
    for day in ("2024-03-01", "2024-03-03"):
        project.elt("load", "a.csv", "--table", "sales", "--partition", day)
    with alert_server() as server:
        project.write(".env", f"ELT_ALERT_URL={server.address}\nELT_ADMIN_PASSWORD=ours\n")
        with project.dev(), sync_playwright() as playwright:
            wait_for(lambda: project.metadata("select 1 from serialized_dag"), "the DAG")
            project.call("/api/v2/dags/flood/dagRuns", {"logical_date": None})
            wait_for(lambda: server.alerts, "the alert")
            with pytest.raises(HTTPError, match="401"):
                urlopen(f"{project.url}/elt/status")

            page = logged_in(playwright, project.url, "admin", "ours")
            page.get_by_label("Data status").click()
            shown = page.frame_locator("iframe")
            expect(shown.locator(".problem")).to_contain_text(
                ["lacks 2024-03-02", MARKUP], timeout=90_000
            )
            assert shown.locator("img").count() == 0 and shown.locator(".missing").count() == 1

            (alert,) = server.alerts
            assert f"and 2 more: ValueError: {MARKUP}" in alert["message"]
            page.goto(alert["message"].split()[-1])
            page.get_by_text("manual__").first.wait_for()
