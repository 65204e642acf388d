"""Builds the image that carries the project, and takes it to where the cluster finds it."""

import hashlib
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from elt.deploy import docker, programs, shipping
from elt.errors import Refused
from elt.project import current_project, paths

# Clusters that run on this machine's own Docker engine, and so see its images.
SHARE_THE_ENGINE = ("docker-desktop", "rancher-desktop", "orbstack", "colima")


def delivery(values: Mapping[str, str], context: str) -> list[str]:
    """The command that takes an image to the cluster, when given its name."""
    tool, _, cluster = context.partition("-")
    if values.get("ELT_REGISTRY"):
        return ["docker", "push", "--quiet"]
    if tool == "kind" and cluster:
        return ["kind", "load", "docker-image", f"--name={cluster}"]
    if tool == "k3d" and cluster:
        return ["k3d", "image", "import", f"--cluster={cluster}"]
    if context == "minikube":
        return ["minikube", "image", "load"]
    if context in SHARE_THE_ENGINE:
        return []
    raise Refused(
        f"The context {context} is no local cluster, so it must pull the image from a registry. "
        "Set ELT_REGISTRY in .env, such as registry.example.com/data, and run `docker login`."
    )


def build(values: Mapping[str, str]) -> str:
    """Returns the image's name. Its tag is a digest of all that goes into it."""
    docker.check()
    project = current_project()
    shipping.check_has_lock(project)
    platform = {**os.environ, **values}.get("DOCKER_DEFAULT_PLATFORM", "")
    with paths.scratch() as context:
        own = ["elt"] if project.is_vendored else []
        folders = ["dags", "plugins", *own, *shipping.project_folders(project)]
        shipping.copy(project, folders, context / "project")
        shipping.put_package(project, context)
        pins = [f"config/{each.name}" for each in project.root.glob("config/tap_*.txt")]
        for name in (
            "pyproject.toml",
            "uv.lock",
            *(f"{each}/pyproject.toml" for each in own),
            *pins,
        ):
            (context / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(project.root / name, context / name)
        steps = [
            project.root / "infra/Dockerfile",
            project.root / "infra/kubernetes/code.Dockerfile",
        ]
        (context / "Dockerfile").write_bytes(b"\n".join(file.read_bytes() for file in steps))
        shipping.refuse_secrets(context, values)

        registry = values.get("ELT_REGISTRY", "").rstrip("/")
        repository = "/".join(filter(None, [registry, project.slug]))
        name = f"{repository}:{_digest(context, platform)}"
        if not programs.run("docker", "images", "--quiet", name):
            print(f"Building {name}. The first build takes minutes.", file=sys.stderr, flush=True)
            flags = [f"--platform={platform}"] if platform else []
            programs.run("docker", "build", *flags, f"--tag={name}", str(context))
    return name


def _digest(folder: Path, platform: str) -> str:
    digest = hashlib.sha256(platform.encode())
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        with file.open("rb") as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()
        digest.update(f"{file.relative_to(folder)}\0{os.access(file, os.X_OK)}{content}".encode())
    return digest.hexdigest()[:16]
