"""Servers on loopback for the tests and the benchmarks."""

import secrets
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import yaml
from projects import REPOSITORY, run, wait_for

from elt.connections import Connection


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
def http_server(folder=".", handler=Files):
    """`trouble[path]` lists functions that answer the next requests for that path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=str(folder))) as server:
        server.url, server.trouble, server.asked = f"http://127.0.0.1:{server.server_port}", {}, []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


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


@contextmanager
def postgres_server():
    compose = (REPOSITORY / "template/infra/compose.yaml.jinja").read_text()
    image = yaml.safe_load(next(line for line in compose.splitlines() if "image: postgres" in line))
    password = secrets.token_hex(8)
    flags = ["--detach", "--publish=127.0.0.1::5432", f"--env=POSTGRES_PASSWORD={password}"]
    container = run("docker", "run", *flags, image["image"]).stdout.strip()
    try:
        port = run("docker", "port", container, "5432").stdout.strip().rpartition(":")[2]
        server = Postgres(int(port), password)
        wait_for(server.answers, "Postgres")
        yield server
    finally:
        run("docker", "rm", "--force", "--volumes", container)
