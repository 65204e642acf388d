"""A stack's containers, found by their labels, whichever infra made them."""

import json
import shlex
import shutil
import subprocess
import time
from typing import Any

from elt.deploy.programs import run
from elt.errors import EltError, Refused

VOLUMES = ("postgres", "lake", "broker", "airflow")
PATIENCE_SECONDS = 600


def check() -> None:
    if not shutil.which("docker"):
        raise Refused("Docker is not installed. Install it, or use `elt dev`, which needs none.")
    try:
        run("docker", "version")
    except EltError as error:
        cause = str(error).splitlines()[-1]
        raise Refused(
            f"Docker does not answer. Start it, and check your access.\n{cause}"
        ) from None


def containers(stack: str) -> list[dict[str, Any]]:
    ids = run("docker", "ps", "--all", "--quiet", "--filter", f"label=elt.stack={stack}").split()
    return json.loads(run("docker", "inspect", *ids)) if ids else []


def label(container: dict[str, Any], name: str) -> str:
    return str(container["Config"]["Labels"].get(f"elt.{name}"))


def image_label(image: str, name: str) -> str | None:
    if not run("docker", "images", "--quiet", f"{image}:latest"):
        return None
    (found,) = json.loads(run("docker", "image", "inspect", image))
    return (found["Config"].get("Labels") or {}).get(f"elt.{name}")


def host() -> str:
    """The engine's address, by the current context."""
    return run("docker", "context", "inspect", "--format={{.Endpoints.docker.Host}}").strip()


def status(container: dict[str, Any]) -> str:
    """`healthy`, `starting`, or what is wrong."""
    state = container["State"]
    if state["Status"] == "running":
        return str(state.get("Health", {}).get("Status", "healthy"))
    if (state["Status"], state["ExitCode"], label(container, "service")) == ("exited", 0, "init"):
        return "healthy"
    return (
        "starting" if state["Status"] == "created" else f"{state['Status']} ({state['ExitCode']})"
    )


def wait_until_healthy(stack: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (states := set(map(status, containers(stack)))) != {"healthy"}:
        if states - {"healthy", "starting"} or time.monotonic() > deadline:
            raise EltError("The stack did not become healthy.")
        time.sleep(1)


def failures(stack: str, *, restarted_too: bool) -> list[str]:
    found = []
    for container in containers(stack):
        has_restarted = restarted_too and container["RestartCount"]
        if status(container) not in ("healthy", "starting") or has_restarted:
            log = subprocess.getoutput(shlex.join(["docker", "logs", "--tail=15", container["Id"]]))
            service = label(container, "service")
            found.append(f"The service {service} is {status(container)}. Its log ends:\n{log}")
    return found


def publishes(stack: str, port: str) -> bool:
    return any(
        binding["HostPort"] == port
        for container in containers(stack)
        for bindings in (container["NetworkSettings"]["Ports"] or {}).values()
        for binding in bindings or ()
    )


def remove(stack: str, other_than: str = "") -> None:
    """Remove the containers, and their network, that any infra but `other_than` made."""
    if ids := [c["Id"] for c in containers(stack) if label(c, "infra") != other_than]:
        run("docker", "stop", *ids)
        run("docker", "rm", *ids)
        run("docker", "network", "rm", f"{stack}_default")


def remove_volumes(stack: str) -> None:
    present = set(run("docker", "volume", "ls", "--quiet").split())
    if ours := present & {f"{stack}_{volume}" for volume in VOLUMES}:
        run("docker", "volume", "rm", *ours)
