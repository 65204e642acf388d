"""The status as a page in Airflow's UI, for users who may read its DAGs."""

import json
import subprocess
import sys
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from jinja2 import Environment

from elt.airflow import internals

# The page has no script, so text that slipped through unescaped could still run none.
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "Cache-Control": "no-store",
}
TEMPLATE = Environment(autoescape=True).from_string(
    Path(__file__).with_name("page.html").read_text("utf-8")
)

application = FastAPI(openapi_url=None)


@application.get("/status", dependencies=[Depends(internals.may_read_dags())])
def status() -> HTMLResponse:
    # In a process of its own, so that the server loads no warehouse's client and holds no lock.
    command = [sys.executable, "-P", "-m", "elt", "status", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    failure = {"problems": [f"The status cannot be read. {done.stderr[-1000:]}"]}
    return HTMLResponse(
        TEMPLATE.render(json.loads(done.stdout) if done.stdout else failure), headers=HEADERS
    )
