"""`elt users`. It always runs inside the stack."""

import re
import secrets
from argparse import Namespace

from elt.airflow import logins
from elt.cli.console import loaded_airflow
from elt.cli.output import table
from elt.errors import Refused


def main(args: Namespace) -> None:
    if args.action != "list" and not re.fullmatch(r"\w[\w.@+-]{0,63}", args.name or ""):
        raise Refused(
            f"Give a name of letters, digits and . @ + -, as in: elt users {args.action} analyst"
        )
    password = secrets.token_urlsafe(15)
    with loaded_airflow("users"):
        if args.action == "add":
            logins.add(args.name, args.role, password)
            said = f"{args.name} logs in as a{'n' * (args.role in ('op', 'admin'))} {args.role} with {password}\nIt is shown only now. It can be changed in the UI."
        elif args.action == "remove":
            logins.remove(args.name)
            said = f"Removed {args.name}."
        else:
            said = table(("name", "role"), logins.everyone())
    print(said)
