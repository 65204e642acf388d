"""Servers on loopback for the tests and the benchmarks."""

import getpass
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from base64 import b64decode
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pymysql
from projects import wait_for

from elt.deploy.services.init import create_bucket
from elt.project.connection_formats import Connection

FROM_CONDA = Path("/var/tmp/copier-elt-servers")  # see scripts/install-servers
POSTGRES_18 = FROM_CONDA / "postgresql-18/bin/initdb"
GIT_TOKEN = "token-of-a-private-template"
PROMETHEUS = FROM_CONDA / "prometheus/bin/prometheus"
MONGOD = FROM_CONDA / "mongodb-8/bin/mongod"
REAL_MYSQL = FROM_CONDA / "mysql-server-9/bin/mysqld"


class Files(SimpleHTTPRequestHandler):
    """Like the TLC's site, it answers 403 for a file that it lacks."""

    def send_error(self, code, *details):
        super().send_error(403 if code == 404 else code)

    def log_message(self, *details):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        trouble = self.server.trouble.get(self.path.partition("?")[0])
        return trouble.pop(0)(self) if trouble else super().do_GET()


@contextmanager
def http_server(folder=".", handler=Files, tls=None):
    """`trouble[path]` lists functions that answer the next requests for that path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=str(folder))) as server:
        server.url, server.trouble, server.asked = f"http://127.0.0.1:{server.server_port}", {}, []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def s3_server():
    """The stack's object store, in a container. Gives a `lake` connection to it."""
    keys = ("--env=AWS_ACCESS_KEY_ID=tests", "--env=AWS_SECRET_ACCESS_KEY=made-up-secret")
    port, image = free_port(), "chrislusf/seaweedfs:4.48"
    flags = ("server", "-s3", "-dir=/data", "-volume.max=100", "-master.telemetry=false")
    start = ("docker", "run", "--detach", f"--publish=127.0.0.1:{port}:8333", *keys, image, *flags)
    container = subprocess.run(start, check=True, capture_output=True, text=True).stdout.strip()
    extra = {
        "path": "s3://lake",
        "endpoint_url": f"http://127.0.0.1:{port}",
        "region_name": "us-east-1",
    }
    lake = Connection("aws", login="tests", password="made-up-secret", extra=extra)

    def has_a_bucket():
        with suppress(Exception):
            create_bucket(lake)
            return True

    try:
        wait_for(has_a_bucket, "the object store", 120)
        yield lake
    finally:
        subprocess.run(["docker", "rm", "--force", "--volumes", container], capture_output=True)


@contextmanager
def alert_server():
    """A webhook. Its Apprise URL is `address`, and what it was sent is in `alerts`."""

    class Webhook(Files):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers["Content-Length"]))
            self.server.alerts.append(json.loads(sent))
            self.send_response(200)
            self.end_headers()

    with http_server(handler=Webhook) as server:
        server.address, server.alerts = server.url.replace("http", "json"), []
        yield server


def half_a_file(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", "2000")
    handler.end_headers()
    handler.wfile.write(b"a,b\n" + b"1,2\n" * 249)


class Postgres:
    def __init__(self, port, password):
        self.address = {"host": "127.0.0.1", "port": port, "user": "postgres", "password": password}

    def connect(self, dbname="postgres"):
        return psycopg.connect(**self.address, dbname=dbname, autocommit=True)

    def answers(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with self.connect() as db:
            db.execute(f"create database {name}")
        given = self.address
        return Connection(
            "postgres", given["host"], given["port"], name, "postgres", given["password"]
        )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_program(name):
    """Debian keeps servers off the path."""
    folders = [
        os.environ["PATH"],
        "/usr/sbin",
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
    ]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is not installed. See docs/testing.md."
    return str(Path(found).resolve())


@contextmanager
def server_folder():
    """A folder, and the arguments of Popen for the user who owns it. Postgres refuses to be root."""
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        yield Path(folder), {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}


@contextmanager
def running(command, stop=signal.SIGINT, **options):
    options.setdefault("stderr", subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.send_signal(stop)


@contextmanager
def postgres_server(initdb=None, *, durable=False):
    server = Postgres(free_port(), secrets.token_hex(8))
    server.initdb = initdb = initdb or Path(find_program("initdb"))
    with server_folder() as (folder, as_owner):
        (folder / "password").write_text(server.address["password"])
        flags = ["--username=postgres", "--pwfile=password", "--auth=password", "--no-sync"]
        subprocess.run([initdb, *flags, "-E", "UTF8", "--locale=C", "data"], check=True, **as_owner)
        command = [initdb.with_name("postgres"), "-D", "data", "-k", folder, "-h", "127.0.0.1"]
        command += ["-p", server.address["port"], "-c", f"fsync={durable}"]
        command += ["-c", "wal_level=logical", "-c", "max_replication_slots=60"]
        with running(command, **as_owner):
            wait_for(server.answers, "Postgres", 60)
            yield server


@contextmanager
def pgbouncer(server, pool_size):
    """A pooler in transaction mode, in front of the server. Gives its port."""
    pooled = Postgres(free_port(), server.address["password"])
    with server_folder() as (folder, as_owner):
        (folder / "users").write_text(f'"postgres" "{server.address["password"]}"\n')
        (folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.address['port']}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {pooled.address['port']}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )
        with running([find_program("pgbouncer"), "pooler.ini"], signal.SIGKILL, **as_owner):
            wait_for(pooled.answers, "PgBouncer", 60)
            yield pooled.address["port"]


class MySQL:
    def __init__(self, port):
        self.port = port

    def connect(self, database=None):
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database=database, autocommit=True
        )

    def answers(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with self.connect() as db:
            db.cursor().execute(f"create database {name} character set utf8mb4")
        return Connection("mysql", "127.0.0.1", self.port, name, "root")


@contextmanager
def mysql_server(certificate=None, mysqld=None):
    """MariaDB, or the MySQL whose `mysqld` is given, or named in MYSQLD.

    With a certificate and its key, in PEM, it has TLS, and also users and grants.
    """
    server = MySQL(free_port())
    with server_folder() as (folder, as_owner):
        mysqld = mysqld or os.environ.get("MYSQLD")
        program = mysqld or find_program("mariadbd")
        command = [
            program,
            "--no-defaults",
            f"--datadir={folder}/data",
            f"--socket={folder}/socket",
        ]
        if certificate:
            (folder / "tls.pem").write_bytes(certificate)
            tls = [f"--ssl-{name}={folder}/tls.pem" for name in ("cert", "key", "ca")]
        if mysqld:
            subprocess.run([*command, "--initialize-insecure"], check=True, **as_owner)
            command += ["--mysqlx=off"]
        elif certificate:
            install = [find_program("mariadb-install-db"), *command[1:3], "--skip-test-db"]
            subprocess.run(
                [*install, "--auth-root-authentication-method=normal"], check=True, **as_owner
            )
        else:
            subprocess.run(["mkdir", "data"], check=True, **as_owner)
            command.append("--skip-grant-tables")
        command += [
            *(tls if certificate else ()),
            "--bind-address=127.0.0.1",
            f"--port={server.port}",
            "--innodb-flush-log-at-trx-commit=0",
            *("--log-bin=binlog", "--binlog-format=row", "--sync-binlog=0"),
        ]
        with running(command, signal.SIGKILL, **as_owner):
            wait_for(server.answers, "MySQL", 60)
            yield server


@contextmanager
def mongo_server(*, is_replica_set):
    """It has `connection`, and a `client`."""
    import pymongo

    port = free_port()
    with server_folder() as (folder, as_owner):
        command = [
            MONGOD,
            f"--dbpath={folder}",
            "--bind_ip=127.0.0.1",
            f"--port={port}",
            "--nounixsocket",
        ]
        command += [
            "--wiredTigerCacheSizeGB=0.5",
            "--setParameter=diagnosticDataCollectionEnabled=false",
        ]
        command += ["--replSet=tests", "--setParameter=enableTestCommands=1"] * is_replica_set
        with (
            running(command, signal.SIGKILL, **as_owner),
            pymongo.MongoClient(
                "127.0.0.1", port, directConnection=True, serverSelectionTimeoutMS=60_000
            ) as client,
        ):
            if is_replica_set:
                client.admin.command(
                    "replSetInitiate",
                    {"_id": "tests", "members": [{"_id": 0, "host": f"127.0.0.1:{port}"}]},
                )
            wait_for(lambda: client.admin.command("hello")["isWritablePrimary"], "MongoDB", 60)
            yield SimpleNamespace(
                client=client, connection=Connection("mongodb", "127.0.0.1", port)
            )


@contextmanager
def sftp_server(folder, key_type="ed25519", **more):
    """OpenSSH, for this user and a key. It has `connection`, its `known_hosts` line, and a `log` of requests."""
    port, log = free_port(), folder / "sftp.log"
    for name in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", key_type, "-N", "", "-f", folder / name], check=True
        )
    program = next(Path("/usr").glob("lib*/openssh/sftp-server"))
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "AuthorizedKeysFile": f'"{folder / "user.pub"}"',
        "Subsystem": f"sftp {program} -e -l INFO 2>>{log}",
        "StrictModes": "no",
        "PidFile": "none",
        **more,
    }
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    options = [f"-o{name} {value}" for name, value in settings.items()]
    with running(
        [find_program("sshd"), "-D", "-f", os.devnull, "-h", folder / "host", *options],
        signal.SIGTERM,
    ):
        wait_for(lambda: _listens(port), "sshd", 30)
        connection = Connection(
            "sftp",
            "127.0.0.1",
            port,
            None,
            getpass.getuser(),
            extra={"key_file": str(folder / "user")},
        )
        known_hosts = (
            f"[127.0.0.1]:{port} {' '.join((folder / 'host.pub').read_text().split()[:2])}"
        )
        yield SimpleNamespace(connection=connection, known_hosts=known_hosts, log=log)


@contextmanager
def gitea_server():
    """Gitea on SQLite. Gives a connection with its admin's login."""
    port, password, program = free_port(), secrets.token_hex(8), find_program("gitea")
    with server_folder() as (folder, as_owner):
        settings = f"""[server]\nHTTP_ADDR=127.0.0.1\nHTTP_PORT={port}\nDISABLE_SSH=true\nOFFLINE_MODE=true
[database]\nDB_TYPE=sqlite3\n[security]\nINSTALL_LOCK=true\n[api]\nDEFAULT_PAGING_NUM=3
[cron.update_checker]\nENABLED=false\n"""
        (folder / "app.ini").write_text(settings)
        (folder / "app.ini").chmod(0o666)
        gitea = [program, "--work-path", folder, "--config", folder / "app.ini"]
        as_owner["env"] = {
            "PATH": f"{Path(program).parent}:/usr/bin:/bin",
            "HOME": str(folder),
            "USER": as_owner["user"] or getpass.getuser(),
        }
        user = [
            "--admin",
            "--username=tests",
            f"--password={password}",
            "--email=tests@example.invalid",
            "--must-change-password=false",
        ]
        for command in (["migrate"], ["admin", "user", "create", *user]):
            subprocess.run([*gitea, *command], check=True, **as_owner)
        with running([*gitea, "web"], signal.SIGKILL, **as_owner):
            wait_for(lambda: _listens(port), "Gitea", 60)
            yield Connection("http", f"http://127.0.0.1:{port}", login="tests", password=password)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class _Git(SimpleHTTPRequestHandler):
    def do_POST(self):
        offered = b64decode(self.headers.get("Authorization", "Basic ").removeprefix("Basic "))
        if offered.partition(b":")[2] != GIT_TOKEN.encode():
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()
        path, _, query = self.path.partition("?")
        request = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        request |= {"GIT_PROJECT_ROOT": self.directory, "GIT_HTTP_EXPORT_ALL": "1"}
        request["CONTENT_TYPE"] = self.headers.get("Content-Type", "")
        request["HTTP_CONTENT_ENCODING"] = self.headers.get("Content-Encoding", "")
        request["GIT_PROTOCOL"] = self.headers.get("Git-Protocol", "")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.check_output(
            ["git", "http-backend"], input=body, env=os.environ | request
        )
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def git_server(folder):
    """Serves the repositories in the folder, to whoever has GIT_TOKEN as a password."""
    return http_server(folder, _Git)
