"""`elt exec`: a plain program, with the environment that `elt` itself would use."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from elt import warehouse
from elt.cli.console import loaded_airflow
from elt.cli.output import destination
from elt.deploy import embedded
from elt.errors import Refused
from elt.project import setup
from elt.transform import packages

DBT_THAT_ONLY_READS = "clean compile debug deps docs list ls parse show source"


def main(args: Namespace) -> None:
    if args.program == "dbt" and not {"deps", "clean", "debug"} & set(args.arguments):
        packages.install(args.project)
    if args.program != "dbt":
        with loaded_airflow("exec"):
            os.environ.update(warehouse.dbt_environment(warehouse.connect()))
    else:  # it needs no database of Airflow's, which takes seconds to make
        if setup.is_embedded():
            embedded.activate()
        os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
        os.environ.update(warehouse.dbt_environment(warehouse.connect()))
        command = next((word for word in args.arguments if not word.startswith("-")), None)
        if command and command not in DBT_THAT_ONLY_READS.split():
            print(destination(), file=sys.stderr, flush=True)
            warehouse.check_lake()
    os.environ.update(DBT_PROJECT_DIR=str(args.project.dbt), DBT_PROFILES_DIR=str(args.project.dbt))
    if setup.in_stack():  # where the project's folder is read-only
        output = str(Path.home() / "dbt")
        os.environ.update(DBT_TARGET_PATH=output, DBT_LOG_PATH=output)
    try:
        os.execvp(args.program, [args.program, *args.arguments])
    except OSError as error:
        raise Refused(f"Cannot run {args.program}: {error.strerror}. Check the name.") from None
