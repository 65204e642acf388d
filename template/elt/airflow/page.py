"""The status as a page in Airflow's UI, for users who may read its DAGs, and as metrics, for whoever has the token."""

import hmac
import json
import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from fastapi import Depends, FastAPI, Header
from fastapi.responses import HTMLResponse, PlainTextResponse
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
METRICS_SECONDS = 60

application = FastAPI(openapi_url=None)


@application.get("/status", dependencies=[Depends(internals.may_read_dags())])
def status() -> HTMLResponse:
    done = _status("--json")
    failure = {"problems": [f"The status cannot be read. {done.stderr[-1000:]}"]}
    return HTMLResponse(
        TEMPLATE.render(json.loads(done.stdout) if done.stdout else failure), headers=HEADERS
    )


class _Metrics:
    """A scrape gets the last numbers at once. If they are old, it has the next ones gathered meanwhile."""

    text, began = "", -math.inf
    gathering = threading.Thread()

    def latest(self) -> str:
        if time.monotonic() - self.began > METRICS_SECONDS and not self.gathering.is_alive():
            (gathering := threading.Thread(target=self._gather, daemon=True)).start()
            self.began, self.gathering = time.monotonic(), gathering
        if not self.text:
            self.gathering.join()
        return self.text

    def _gather(self) -> None:
        self.text = _status("--prometheus").stdout or self.text


_metrics = _Metrics()


@application.get("/metrics")
def metrics(authorization: str = Header("")) -> PlainTextResponse:
    token = os.environ.get("ELT_METRICS_TOKEN", "")
    if not (token and hmac.compare_digest(authorization.encode(), f"Bearer {token}".encode())):
        said = "Send ELT_METRICS_TOKEN, from .env, as a bearer token.\n"
        return PlainTextResponse(said, 401, {"WWW-Authenticate": "Bearer"})
    if not (text := _metrics.latest()):
        return PlainTextResponse("The status cannot be read. Run `elt status` to see why.\n", 503)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


def _status(flag: str) -> subprocess.CompletedProcess[str]:
    """In a process of its own, so that the server loads no warehouse's client and holds no lock."""
    return subprocess.run(
        [sys.executable, "-P", "-m", "elt", "status", flag], capture_output=True, text=True
    )
