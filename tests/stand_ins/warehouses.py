"""Starts the stand-in for each cloud warehouse."""

import base64
import json
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from projects import run, wait_for
from servers import free_port, postgres_server, running

from elt.project.connection_formats import Connection
from stand_ins import google_sign_in, redshift_relay, vendor_rules
from stand_ins.blob_stores import S3, blob_store

HERE = Path(__file__).parent
SHIMS = HERE / "shims"
LOG = "statements.jsonl"
# So that no client looks for the credentials of a cloud machine.
NO_CLOUD = {
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
}


@dataclass
class StandIn:
    connection: Connection
    folder: Path
    variables: dict = field(default_factory=dict)

    def statements(self):
        """All that it has been sent, each with its `session` and its `sql`."""
        log = self.folder / LOG
        return list(map(json.loads, log.read_text().split("\n")[:-1])) if log.exists() else []


def python_for(script):
    """Each has an environment of its own, which `make install` makes."""
    return run("uv", "python", "find", "--script", HERE / script).stdout.strip()


@contextmanager
def serving(script, folder):
    port = free_port()

    def answers():
        assert process.poll() is None, f"{script} has stopped. Run `make install`."
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    variables = {"HOME": str(folder), "TMPDIR": str(folder), "PYTHONPATH": str(SHIMS)}
    with (folder / "server.log").open("w") as log:
        options = {"cwd": folder, "env": variables, "stdout": log, "stderr": subprocess.STDOUT}
        with running(
            [python_for(script), HERE / script, port], signal.SIGKILL, **options
        ) as process:
            wait_for(answers, script, 120)  # a client would retry a dead port for minutes
            yield port


@contextmanager
def bigquery(folder):
    with (
        serving("local_bigquery_server.py", folder) as port,
        google_sign_in.service_account() as key,
    ):
        extra = {
            "project": "stand-in",
            "keyfile_dict": key,
            "api_endpoint": f"http://127.0.0.1:{port}",
        }
        yield StandIn(Connection("gcpbigquery", extra=extra), folder)


def refused_by_zetasql(stand_in):
    """It takes over a minute to start, so it gets the statements of all tests at once."""
    sent = [part for each in stand_in.statements() for part in vendor_rules.split(each["sql"])]
    sent = [sql for sql in sent if "wrong_on_purpose" not in sql]  # A test's own failing model.
    sent = [sql for sql in sent if "added_later" not in sql]  # dbt adds that column with no SQL.
    invalid = "select cast(1 as text)"
    command = [python_for("zetasql_check.py"), HERE / "zetasql_check.py"]
    said = subprocess.check_output(command, input=json.dumps([*sent, invalid]), text=True)
    *refused, last = json.loads(said)
    assert last["sql"] == invalid
    return refused


@contextmanager
def snowflake(folder):
    with serving("fakesnow_server.py", folder) as port:
        key = base64.b64encode(google_sign_in.private_key(b"open sesame").encode()).decode()
        extra = {"account": "stand-in", "database": "ANALYTICS", "warehouse": "LOADING"}
        extra |= {"private_key_content": key, "host": "127.0.0.1", "port": port, "protocol": "http"}
        yield StandIn(
            Connection("snowflake", login="ELT", password="open sesame", extra=extra), folder
        )


@contextmanager
def redshift(folder):
    with ExitStack() as servers:
        postgres, s3 = map(servers.enter_context, (postgres_server(), blob_store(S3)))
        given = postgres.new_database()
        port = servers.enter_context(
            redshift_relay.relay(postgres, given.schema, s3.objects, folder / LOG)
        )
        extra = {"staging_path": "s3://bucket/staging", "sslmode": "disable", "region": "eu-west-1"}
        connection = Connection(
            "redshift", given.host, port, given.schema, given.login, given.password, extra
        )
        aws = {
            "AWS_ENDPOINT_URL": s3.url,
            "AWS_ACCESS_KEY_ID": "made",
            "AWS_SECRET_ACCESS_KEY": "up",
        }
        yield StandIn(connection, folder, aws)
        assert not s3.objects, "a staged copy was left in S3"


START = {"bigquery": bigquery, "snowflake": snowflake, "redshift": redshift}
