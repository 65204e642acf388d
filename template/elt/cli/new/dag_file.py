"""The DAG that `elt new` writes. Text from the user enters it only through `repr`."""

import subprocess
import sys
from datetime import timedelta

from elt.cli.new.survey import Request, Survey
from elt.cli.new.templating import fill
from elt.pipeline.sync.plans import OVERLAP
from elt.project import current_project
from elt.tables.coverage import LOOK_BACK
from elt.tables.partitions import MONTH

AS_SURVEYED = "table key kind source query date_column record options skip command files"


def render(name: str, request: Request, surveys: list[Survey], history: bool | list[str]) -> str:
    found = surveys[0]
    ours = [] if request.every == "hour" else ["monthly" if found.period == MONTH else "daily"]
    text = fill(
        f"{found.kind}.py",
        name=name,
        request=request,
        history=history,
        tables={each.table: each.key or None for each in surveys},
        resources={each.name: each.resource for each in surveys},
        is_large=not request.has_shards and any(each.is_large for each in surveys),
        overlap=OVERLAP // timedelta(minutes=1),
        with_options=", **OPTIONS" if found.options else "",
        every=found.period.name,
        schedule=ours[0] if ours else '"@hourly"',
        schedule_import=ours,
        look_back=LOOK_BACK[found.period],
        patience=found.patience.days,
        **{name: getattr(found, name) for name in AS_SURVEYED.split()},
    )
    return formatted(text)


def formatted(text: str) -> str:
    """As the project's own formatter would have it; as it is, where that is not installed."""
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "dags/new.py"]
    done = subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", cwd=current_project().root
    )
    return text if done.returncode else done.stdout
