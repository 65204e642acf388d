"""Starts and stops the stack on Docker, with OpenTofu or Terraform."""

from elt.deploy import docker, programs
from elt.deploy.docker_stack import DockerStack
from elt.errors import EltError
from elt.project import current_project

FOLDER = "infra/terraform"


class Terraform(DockerStack):
    def start(self) -> None:
        (log := current_project().root / FOLDER / "build.log").unlink(missing_ok=True)
        try:
            # The init runs at each start, to apply the pools, and again after it has failed.
            self._terraform("apply", "-replace=docker_container.init")
        except EltError as error:
            if "docker_image.airflow" not in str(error) or not log.exists():
                raise
            ending = log.read_text(errors="replace").splitlines()[-20:]
            raise EltError("\n".join([str(error), "The build's log ends:", *ending])) from None

    def stop(self) -> None:
        self._terraform("destroy")

    def _terraform(self, *arguments: str) -> None:
        # The provider does not follow Docker's context, which Colima and rootless Docker need.
        programs.terraform(FOLDER, {"DOCKER_HOST": docker.host(), **self.values}, *arguments)


STACK = Terraform
