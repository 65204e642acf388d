"""The stack's logins, which Airflow's FAB auth manager keeps in Airflow's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from elt.errors import Refused
from elt.project import settings

ADMIN = "admin"


def are_ours() -> bool:
    return settings.setting("auth_manager", "core").endswith(".FabAuthManager")


def set_admin(password: str) -> None:
    with _manager() as manager:
        if not (user := manager.find_user(ADMIN)):
            _add(manager, ADMIN, "admin", password)
        elif not manager.auth_user_db(ADMIN, password, rotate_session_id=False):
            manager.reset_password(user.id, password)


def add(name: str, role: str, password: str) -> None:
    with _manager() as manager:
        if manager.find_user(name):
            raise Refused(
                f"{name} has a login already. For a new password or role, remove it first."
            )
        _add(manager, name, role, password)


def everyone() -> list[tuple[str, str]]:
    with _manager() as manager:
        users = manager.get_all_users()
        return sorted((u.username, ", ".join(role.name.lower() for role in u.roles)) for u in users)


def remove(name: str) -> None:
    with _manager() as manager:
        if not (user := manager.find_user(name)):
            raise Refused(f"There is no login {name}. `elt users list` shows them.")
        if user.username == ADMIN:
            raise Refused(
                f"`elt` itself logs in as {ADMIN}. To change its password, edit ELT_ADMIN_PASSWORD in .env."
            )
        user.roles.clear()
        if not manager.del_register_user(user):
            raise Refused(f"Airflow has not removed {name}. Its log says why.")


def _add(manager: Any, name: str, role: str, password: str) -> None:
    # The UI takes its link to the status page from the list of plugins.
    manager.add_permission_to_role(
        manager.find_role(role.title()), manager.get_permission("can_read", "Plugins")
    )
    address = name if "@" in name else f"{name}@localhost"  # each must have its own
    if not manager.add_user(name, name, "", address, manager.find_role(role.title()), password):
        raise Refused(f"Airflow has not added {name}. Its log says why.")


@contextmanager
def _manager() -> Iterator[Any]:
    if not are_ours():
        raise Refused("This stack has an auth manager of your own. Manage its users there.")
    from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

    with get_application_builder() as builder:
        if not builder.sm.find_role("Viewer"):  # the API server makes them at its start
            builder.sm.sync_roles()
        yield builder.sm
