"""What `executor=kubernetes` would install, and what `elt` refuses, with no cluster."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from pod_rules import check_pod, check_schema
from stand_ins.cluster import manifests
from stand_ins.cluster.api import kubeconfig

pytestmark = pytest.mark.tools

ANSWERS = {"executor": "kubernetes", "infra": "terraform", "warehouse": "postgres"}
NOWHERE = "https://127.0.0.1:9"
PINNED = f"ELT_KUBE_CONTEXT=dev\nELT_KUBE_SERVER={NOWHERE}\nELT_KUBE_NAMESPACE=ours\n"


@pytest.fixture
def project(make_project, tmp_path):
    project = make_project(**ANSWERS)
    project.folder = project.path / "infra/kubernetes"
    project.env["KUBECONFIG"] = kubeconfig(tmp_path / "config", NOWHERE, context="dev")
    project.env["KUBECACHEDIR"] = str(tmp_path / "cache")
    project.write(".env", PINNED)
    project.elt("sql", "select 1")  # makes the secrets
    return project


def planned_objects(project, chart):
    given = {"image": "ours:1", "chart": chart, "kubeconfig": [project.env["KUBECONFIG"]]}
    (project.folder / "test.auto.tfvars.json").write_text(json.dumps(given))
    manifests.output_of("tofu", "init", cwd=project.folder)
    found = manifests.objects(manifests.planned(project.folder))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def test_terraform_is_valid_and_passes_its_tests(project):
    shutil.copy(Path(__file__).with_name("kubernetes.tftest.hcl"), project.folder)
    for program in ("tofu", "terraform"):
        for command in (["fmt", "-check"], ["init"], ["validate"], ["test"]):
            project.run(program, "-chdir=infra/kubernetes", *command)
    project.run("tflint", "--chdir=infra/kubernetes")
    (project.path / ".env").unlink()  # as in a fresh clone
    project.run("tofu", "-chdir=infra/kubernetes", "init")
    project.run("tofu", "-chdir=infra/kubernetes", "validate", "-no-tests")


def test_every_object_meets_the_schemas_and_every_pod_the_rules(project, chart):
    objects = planned_objects(project, chart)
    specs = {}
    for (kind, name), manifest in objects.items():
        check_schema(manifest)
        assert "helm.sh/hook" not in (manifest["metadata"].get("annotations") or {}), name
        spec = manifest.get("spec", {})
        if template := spec.get("jobTemplate", manifest).get("spec", {}).get("template"):
            specs[name] = template["spec"]
            check_pod(template["spec"], serves=kind in ("Deployment", "StatefulSet"))
    assert len(specs) == 8
    variables = {
        e["name"]: e.get("value") for e in specs["airflow-scheduler"]["containers"][0]["env"]
    }
    task_image = [
        variables[f"AIRFLOW__KUBERNETES_EXECUTOR__WORKER_CONTAINER_{n}"]
        for n in ("REPOSITORY", "TAG")
    ]
    assert task_image == ["ours", "1"]
    assert "/entrypoint" not in json.dumps(specs) and "/clean-logs" not in json.dumps(specs)
    assert not [name for kind, name in objects if kind == "PersistentVolumeClaim"]

    task = yaml.safe_load(objects["ConfigMap", "airflow-config"]["data"]["pod_template_file.yaml"])
    check_schema(task)
    check_pod(task["spec"], serves=False)
    bindings = [each for (kind, _), each in objects.items() if kind.endswith("RoleBinding")]
    with_rights = {subject["name"] for each in bindings for subject in each["subjects"]}
    assert (
        "airflow-scheduler" in with_rights and task["spec"]["serviceAccountName"] not in with_rights
    )

    secrets = {key: each for key, each in objects.items() if key[0] == "Secret"}
    assert {name for _, name in secrets} == {"elt-airflow", "elt-env", "elt-postgres"}
    assert secrets.items() <= planned_objects(project, chart).items()
    in_the_open = json.dumps([each for key, each in objects.items() if key not in secrets])
    assert not [
        v for v in secrets["Secret", "elt-airflow"]["stringData"].values() if v in in_the_open
    ]


def test_with_managed_servers_none_runs_in_the_cluster(project, chart):
    managed = (
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=postgresql+psycopg://u:p@managed/airflow\n"
        "AIRFLOW_CONN_WAREHOUSE=postgres://u:p@managed/warehouse\n"
        """AIRFLOW_CONN_LAKE='{"conn_type": "aws", "extra": {"path": "s3://mine"}}'\n"""
    )
    project.write(".env", project.read(".env") + managed)
    own = "scheduler:\n  replicas: 2\nextraEnv: |\n  - {name: TZ, value: UTC}\n"
    project.write("config/values.yaml", own)
    objects = planned_objects(project, chart)
    assert not [name for kind, name in objects if kind == "StatefulSet" or name == "elt-postgres"]
    scheduler = objects["Deployment", "airflow-scheduler"]["spec"]
    variables = {each["name"] for each in scheduler["template"]["spec"]["containers"][0]["env"]}
    assert scheduler["replicas"] == 2
    assert {"TZ", "AIRFLOW__CORE__EXECUTION_API_SERVER_URL"} <= variables

    tofu = ("tofu", "-chdir=infra/kubernetes")
    project.run(*tofu, "apply", "-auto-approve", "-target=terraform_data.namespace")
    project.edit(".env", "NAMESPACE=ours", "NAMESPACE=other")
    assert "in the namespace ours" in project.run(*tofu, "plan", "-no-color", check=False).stderr


def test_the_values_file_is_enough_for_helm(project, chart):
    objects = manifests.rendered(chart, "ours", [(project.folder / "values.yaml").read_text()])
    assert not [each for each in objects if each["kind"] in ("Secret", "StatefulSet")]
    version = yaml.safe_load((project.folder / "values.yaml").read_text())["airflowVersion"]
    assert f'"apache-airflow=={version}"' in project.read("elt/pyproject.toml")


@pytest.mark.skipif(not shutil.which("kubectl"), reason="needs kubectl; see docs/testing.md")
def test_a_changed_context_is_never_followed(project, tmp_path):
    def refusal(*command, **variables):
        done = project.elt(*command, check=False, **variables)
        assert done.returncode == 1
        return done.stdout + done.stderr

    kubeconfig(tmp_path / "config", "https://127.0.0.1:10", context="dev")
    for command in (["up"], ["down"], ["sql", "--stack", "select 1"]):
        assert f"leads to https://127.0.0.1:10, but this stack is at {NOWHERE}" in refusal(*command)
    kubeconfig(tmp_path / "config", "https://127.0.0.1:10", context="production")
    assert "kubectl has no context 'dev'. It knows production" in refusal("down")

    assert "is production in the shell, but dev" in refusal("up", ELT_KUBE_CONTEXT="production")
    project.write(".env", "ELT_KUBE_CONTEXT=\n")
    assert "is empty" in refusal("up")

    project.write(".env", "")
    assert "no context 'mine'" in refusal("up", ELT_KUBE_CONTEXT="mine")
    assert "Set ELT_REGISTRY" in refusal("up")
    assert project.read(".env") == ""
    project.write(
        ".env", """AIRFLOW_CONN_LAKE='{"conn_type": "fs", "extra": {"path": "/lake"}}'\n"""
    )
    assert "pods share no disk" in refusal("up")
