"""`elt backup`"""

import os
import sys
from argparse import Namespace

from elt import backups, sources
from elt.backups import vault
from elt.errors import Refused
from elt.project import setup
from elt.sources import absolute, folders


def main(args: Namespace) -> None:
    if setup.in_stack() and sources.is_local(args.target) and folders.PIPED not in os.environ:
        raise Refused(
            "A folder inside the stack would be lost with it. Name a bucket or an SFTP server."
        )
    if not (key := os.environ.get(vault.KEY)):
        raise Refused(f"The stack has no {vault.KEY}. Run `elt up`, which makes one.")
    print(backups.take(vault.Vault(absolute(args.target), key)))
    print(
        f"Keep a copy of {vault.KEY}, from .env, somewhere else. No backup opens without it.",
        file=sys.stderr,
    )
