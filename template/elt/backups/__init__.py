"""Backups: one consistent copy of the lake, Airflow's database and the secrets.

vault.py      the encrypted files at a target, and each backup's list of them
lake_copy.py  the lake, copied while runs go on, and put back
airflow_db.py Airflow's database, as one file
secrets.py    `.env`
"""

from datetime import UTC, datetime

from elt.backups import airflow_db, lake_copy, secrets
from elt.backups.vault import Backup, Vault
from elt.errors import EltError, Refused
from elt.lake import erasures, facts, identity, storage
from elt.project import paths, settings
from elt.wording import counted


def take(vault: Vault) -> str:
    """Returns what to tell the user."""
    with paths.lock("backup"), paths.private_scratch() as scratch:
        last = vault.read(listed[-1]) if (listed := vault.backups()) else None
        if not (lakes := identity.known_names()):
            raise Refused(
                f"The lake at {storage.location()} is empty, so there is nothing to back up. For the stack's, give --stack."
            )
        if storage.exists(lake_copy.UNFINISHED) or erasures.read().pending is not None:
            raise EltError(
                "A restore or an erase has not ended, so no backup was made. Finish that first."
            )
        if last and not {*last.lakes} & {*lakes, *identity.former_names()}:
            raise Refused(
                f"{vault.address} has the backups of another lake. Choose another folder."
            )
        backup = Backup(datetime.now(UTC), lakes, secrets.text())
        if kind := airflow_db.kind():  # first, so that the lake has each value that its XCom names
            airflow_db.dump(file := scratch / "airflow")
            backup.airflow = kind, vault.add(file)
        backup.files = lake_copy.save(vault, last.files if last else {}, scratch)
        (erased := erasures.Erasures(last.erased if last else [])).add(
            e for e in erasures.read().entries if not e.is_history
        )
        backup.erased = erased.entries
        name = vault.write(backup)
        facts.change(lambda known: known.backups.update({vault.address: backup.at}))
        vault.remove_before(settings.kept_since("backup_keep_days"))
    return (
        f"The backup {name} is in {vault.address}. It has {counted(len(backup.files), 'file')} of the lake, "
        f"of which {vault.bytes_added / 2**20:,.1f} MiB were new."
    )
