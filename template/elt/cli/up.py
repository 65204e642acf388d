"""`elt up`"""

from argparse import Namespace

from elt import deploy, warehouse
from elt.airflow import pools
from elt.errors import Refused
from elt.project import env_file, settings
from elt.transform import packages


def main(args: Namespace) -> None:
    _check_warehouse_connection(env_file.read())
    stack = deploy.stack()
    pools.declared()  # a mistake in it is clearer here than in the init container's log
    packages.install(args.project)  # the stack cannot write to the project's folder
    stack.up()


def _check_warehouse_connection(values: dict[str, str]) -> None:
    needs = warehouse.kind(settings.setting("warehouse")).connection_help
    has_backend = "AIRFLOW__SECRETS__BACKEND" in values or settings.setting("backend", "secrets")
    if needs and not (has_backend or values.get("AIRFLOW_CONN_WAREHOUSE")):
        raise Refused(f"The stack needs AIRFLOW_CONN_WAREHOUSE in .env, in single quotes. {needs}")
