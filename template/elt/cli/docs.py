"""`elt docs`"""

import sys
from argparse import Namespace
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from elt.cli.console import loaded_airflow
from elt.deploy import ports
from elt.errors import Refused
from elt.transform import docs


def main(args: Namespace) -> None:
    with loaded_airflow("docs"):
        page = docs.page(args.project)
    deliver(page, args)


def deliver(page: bytes, args: Namespace) -> None:
    if args.out == "-":
        sys.stdout.buffer.write(page)
    elif args.out:
        Path(args.out).write_bytes(page)
        print(f"Wrote {args.out}.")
    else:
        _serve(page, args.port or ports.free_port(8081))


def _serve(page: bytes, port: int) -> None:
    class OnePage(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_: object) -> None:
            pass

    if not ports.is_free(port):
        raise Refused(f"Port {port} is taken. Choose another with --port.")
    with ThreadingHTTPServer(("127.0.0.1", port), OnePage) as server, suppress(KeyboardInterrupt):
        print(f"dbt's docs are at http://127.0.0.1:{port}. Stop with Ctrl+C.", flush=True)
        server.serve_forever()
