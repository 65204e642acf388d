"""A tap with the faults that no real one shows on demand. It needs no packages."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from elt.pipeline.sync import TapSync
from elt.sources.singer import environment

PROGRAM = """
import json, os, pathlib, sys
def given(flag):
    return json.load(open(sys.argv[sys.argv.index(flag) + 1])) if flag in sys.argv else {}
config = given("--config")
made = json.load(open(config["file"]))
with open(config["file"] + ".calls", "a") as calls:
    print(json.dumps([sys.argv, dict(os.environ), config, given("--state")]), file=calls)
if "--discover" in sys.argv:
    own = {"table-key-properties": ["id"], "valid-replication-keys": ["updated_at"]}
    stream = {"tap_stream_id": "s", "schema": {"properties": made["fields"]}}
    sys.exit(print(json.dumps({"streams": [stream | {"metadata": [{"breadcrumb": [], "metadata": own}]}]})))
if made["rotates"]:
    json.dump(config | {"api_token": config["api_token"] + "+"}, open(sys.argv[sys.argv.index("--config") + 1], "w"))
since = given("--state").get("since", "")
print("Starting with", config, file=sys.stderr)
print("GET /t?appid=hush-in-a-url", file=sys.stderr)
print("a stray line")
for record in sorted(made["records"], key=lambda each: each["updated_at"])[: made["stops_after"]]:
    if record["updated_at"] >= since:
        print(json.dumps({"type": "RECORD", "stream": "s", "record": record}))
        print(json.dumps({"type": "STATE", "value": {"since": record["updated_at"]}}))
sys.stdout.write(made["last_words"])
sys.exit(made["exit"])
"""
FIELDS = {
    "id": {"type": "integer"},
    "v": {"type": ["string", "null"]},
    "updated_at": {"type": "string", "format": "date-time"},
}


@pytest.fixture
def made_up_tap(tmp_path, monkeypatch):
    """Change its attributes, and call `save`."""
    (program := tmp_path / "tap-made-up").write_text(f"#!{sys.executable} -IS\n{PROGRAM}")
    program.chmod(0o755)
    (pins := tmp_path / "pins.txt").touch()
    file = tmp_path / "made.json"
    monkeypatch.setattr(environment, "programs", lambda pins: tmp_path)
    extra = {"file": str(file), "api_token": "hush-hush"}
    monkeypatch.setenv("AIRFLOW_CONN_TAP", json.dumps({"conn_type": "singer", "extra": extra}))
    made = SimpleNamespace(
        records=[], fields=dict(FIELDS), stops_after=None, exit=0, last_words="", rotates=False
    )
    made.save = lambda **changes: (
        vars(made).update(changes),
        file.write_text(json.dumps(vars(made), default=str)),
    )
    made.plan = lambda **options: TapSync(
        program.name, "tap", str(pins), {"t": ["id"]}, options, {"t": "s"}
    )
    made.calls = lambda: list(map(json.loads, Path(f"{file}.calls").read_text().splitlines()))
    made.save()
    return made
