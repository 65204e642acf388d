"""`.env` in a backup."""

import base64
import os

from elt.project import current_project, env_file, paths, setup

COPY = "ELT_DOTENV_SECRET"  # the whole file, for the one service of a stack that backs up
# With these, a restored project would share the volumes and the ports of the one that was backed up.
OF_ONE_STACK = (
    "COMPOSE_PROJECT_NAME",
    "ELT_PORT",
    "ELT_WAREHOUSE_PORT",
    "ELT_KUBE_NAMESPACE",
    "ELT_KUBE_CONTEXT",
    "ELT_KUBE_SERVER",
)
OURS = ("ELT_", "AIRFLOW_CONN_", "AIRFLOW__ELT__", "OPENLINEAGE_", *env_file.SECRETS)
OF_THE_IMAGE = ("ELT_SETUP", "ELT_PROJECT", "ELT_HOME", "ELT_API_SERVER", "ELT_WORKER")


def text() -> str:
    if setup.is_embedded():
        return (current_project().root / ".env").read_text("utf-8-sig")
    if copy := os.environ.get(COPY):
        return base64.b64decode(copy).decode("utf-8-sig")
    found = {
        n: v for n, v in os.environ.items() if n.startswith(OURS) and not n.startswith(OF_THE_IMAGE)
    }
    return "".join(
        f"{name}='{value}'\n"
        for name, value in sorted(found.items())
        if value and not {"'", "\n"} & {*value}
    )


def put_back(saved: str, *, is_same_stack: bool) -> str:
    """What the user has set in the present file stays. Returns a line for them."""
    file = current_project().root / ".env"
    before = file.read_text("utf-8-sig") if file.exists() else ""
    theirs = env_file.lines_by_name(saved)
    replaced = {*env_file.SECRETS, *(OF_ONE_STACK if is_same_stack else ())} & theirs.keys()
    own = {
        name: line for name, line in env_file.lines_by_name(before).items() if name not in replaced
    }
    left_out = {
        line
        for name, line in theirs.items()
        if name in own or (name in OF_ONE_STACK and not is_same_stack)
    }
    lines = [line for line in saved.splitlines() if line not in left_out]
    if before:
        env_file.write(aside := paths.home() / f"env-before-{os.getpid()}", before)
    env_file.write(file, "".join(f"{line}\n" for line in [*lines, *own.values()]))
    return "Restored .env." + (f" The one that was there is in {aside}." if before else "")
