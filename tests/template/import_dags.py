"""Imports each given project's DAGs, with that project's own code, settings and pools.

Airflow is imported once and the process is forked for each project, which saves minutes.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

import airflow.providers.common.io.xcom.backend
import airflow.providers.standard.decorators.python  # noqa: F401
from airflow import settings
from airflow.configuration import conf
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import conf as task_conf
from airflow.sdk.execution_time.xcom import resolve_xcom_backend


def check(project):
    policies = settings.get_policy_plugin_manager()
    policies.unregister(name="elt")
    for name in [name for name in sys.modules if name.partition(".")[0] == "elt"]:
        del sys.modules[name]
    sys.path.insert(0, str(project))
    os.environ["ELT_PROJECT"] = str(project)
    for parser in (conf, task_conf):
        parser.read(project / "config/airflow.cfg")
        parser.invalidate_cache()
    policies.register(import_module("elt.airflow.policies"))
    pools = import_module("elt.airflow.pools")
    assert Path(pools.__file__).is_relative_to(project)

    bag = DagBag(project / "dags")
    assert not bag.import_errors, bag.import_errors
    assert len(bag.dags) == len(list(project.glob("dags/*.py")))
    used = {task.pool for dag in bag.dags.values() for task in dag.tasks}
    assert used <= {*pools.declared(), "default_pool"}
    assert resolve_xcom_backend().__module__ == "elt.xcom"


DagBag(Path(sys.argv[1], "config"))  # fills Airflow's caches before the forks
task_conf.get("core", "xcom_backend")
for folder in sys.argv[1:]:
    if not (child := os.fork()):
        check(Path(folder))
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        sys.exit(f"{folder} failed")
