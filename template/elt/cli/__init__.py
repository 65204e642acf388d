"""The `elt` command. Each subcommand is a module with `main(args)`, imported only when called."""

import gc
import logging
import os
import sys
from argparse import Namespace
from importlib import import_module

from elt.airflow import internals
from elt.cli.parser import parse
from elt.errors import EltError, Refused, explaining_a_full_disk
from elt.masking import masked
from elt.project import current_project, paths, setup

WRITERS = ("load", "reload", "retype", "drop", "undo", "grant", "erase", "remove")


def main() -> None:
    # Python compiles each module once. Without that, every import of Airflow takes three times as long.
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    args = parse(sys.argv[1:])
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    gc.set_threshold(100_000)  # at the default of 700, collecting takes a fifth of Airflow's import
    try:
        with explaining_a_full_disk(str(paths.home()), paths.MAKE_ROOM):
            status = _dispatch(args)
        sys.stdout.flush()
    except EltError as error:
        print(f"error: {masked(error.with_flags())}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    gc.freeze()  # spares Python a last search through every object
    sys.exit(status)


def _dispatch(args: Namespace) -> int:
    args.project = current_project()
    if not args.project.config.is_file():
        raise Refused(
            f"{args.project.root} is not a project: it has no config/airflow.cfg. Run this in a "
            "project's folder, or name that folder in ELT_PROJECT."
        )
    is_forwarded = getattr(args, "stack", args.command == "users") and args.command != "restore"
    if is_forwarded and not setup.in_stack():
        from elt.cli.forward import forward

        return forward(args, sys.argv[1:])
    if not setup.is_embedded():
        internals.allow_database_lookup()
    elif not getattr(args, "stack", True):
        print(f"Using the embedded set-up in {paths.home()}", file=sys.stderr)
    writes = args.command in WRITERS or getattr(args, "accept", False)
    writes |= args.command == "build" and args.env is None
    if writes or args.command in (
        "sql",
        "new",
        "build",
        "diff",
        "lineage",
        "export",
        "backup",
        "restore",
    ):
        # Airflow, where one of these needs it, must keep quiet on standard output.
        os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
        log = logging.getLogger("elt")
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
        log.propagate = False
        logging.getLogger("elt.transform").setLevel(logging.WARNING)  # dbt's own lines
        if setup.is_embedded() and args.command != "restore":  # which has no secrets yet
            from elt.deploy import embedded

            embedded.activate()
    if writes:
        from elt.cli.output import destination

        print(destination(), file=sys.stderr, flush=True)
    status: int | None = import_module(f"elt.cli.{args.command}").main(args)
    return status or 0
