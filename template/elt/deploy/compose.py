"""Starts and stops the stack with Docker Compose."""

import base64
import hashlib
import os

from elt.deploy import docker, needs_bundled_lake, programs
from elt.deploy.docker_stack import DockerStack
from elt.errors import EltError, Refused
from elt.project import current_project


class Compose(DockerStack):
    def start(self) -> None:
        # With some engines each build gives a new image id, and every container would restart.
        if "ELT_IMAGE" not in self.values and docker.image_label(self.name, "inputs") != _inputs():
            self._compose("build", "init")
        flags = ["--detach", "--no-build", "--remove-orphans"]
        flags += [] if needs_bundled_lake(self.values) else ["--scale=lake=0"]
        self._compose("up", *flags)

    def stop(self) -> None:
        self._compose("down", "--remove-orphans")

    def _compose(self, *arguments: str) -> None:
        try:
            programs.run("docker", "compose", "version")
        except EltError:
            raise Refused(
                "Docker has no `compose` plugin. Install Docker Compose 2 or later."
            ) from None
        environment = {
            **os.environ,
            **self.values,
            "ELT_DOTENV_SECRET": base64.b64encode(
                (current_project().root / ".env").read_bytes()
            ).decode(),
            "ELT_REVISION": _revision(),
            "ELT_IMAGE_INPUTS": _inputs(),
        }
        programs.run("docker", "compose", "--env-file", ".env", *arguments, env=environment)


def _revision() -> str:
    """Changes with the files that Airflow reads only at its start, so that it starts again."""
    return _digest("config/*.*", "plugins/**/*.py", "elt/**/*.py")


def _inputs() -> str:
    return _digest(
        "pyproject.toml", "uv.lock", "elt/pyproject.toml", "config/tap_*.txt", "infra/Dockerfile"
    )


def _digest(*patterns: str) -> str:
    files = [file for pattern in patterns for file in current_project().root.glob(pattern)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


STACK = Compose
