"""Gives staging the fields and lists that a table's JSON has gained."""

import re
import shutil
import subprocess
from pathlib import Path

from elt import lake
from elt.cli.new.dbt_files import Staging
from elt.cli.new.survey import Survey, columns_in
from elt.cli.new.update import adding, dbt_text
from elt.cli.new.update.edits import Edits
from elt.cli.new.update.staging import Models
from elt.lake import state, storage
from elt.project import paths
from elt.tables import names
from elt.tables.partitions import DAY

FIELD = re.compile(r"(?m)^ +((\{\{ json_field\('.*?', \[.*?\])(, '[^']*')?\) \}\} as (.*?)),?$")
FILES_SAMPLED = 2


def add_from_the_lake(edits: Edits, table: str) -> None:
    """For an API or files, whose latest rows say what they are like now."""
    models, known = Models(edits, table), state.read(table)
    if known.history_of or not (edits[models.sql] and models.source):
        return
    with paths.scratch() as scratch:
        refs = lake.contents(table)[-FILES_SAMPLED:]
        files = [
            file
            for n, ref in enumerate(refs)
            if storage.get(ref.path, file := scratch / f"{n}.parquet")
        ]
        columns = [
            each for each in (columns_in(files) if files else ()) if each.name != names.DELETED
        ]
    if not columns:
        return
    kind = "sync" if known.is_synced else "file"
    new = Staging(
        edits.name,
        Survey(
            kind, "", DAY, columns, name=table, key=known.synced_key or state.ranking(table).key
        ),
        None,
    )
    for column in (
        each.name for each in columns if known.is_synced and each.name not in models.source.columns
    ):
        if not dbt_text.is_known(edits[models.sql], column):
            edits.steps.append(f"{table}: add the column {column}")
            models.add_column(column, new)
    for column in sorted(known.gone.keys() & models.source.columns.keys() - models.source.optional):
        if known.is_synced:
            remove_column(edits, models, table, column)
    if known.is_synced:
        adding.drop_credentials(edits, new.found)
    add(edits, models, new)
    models.add_history(new)


def remove_column(edits: Edits, models: Models, table: str, column: str) -> None:
    if readers := models.remove_column(column):
        named = ", ".join(str(edits.shown(file)) for file in readers)
        edits.notes.append(
            f"{table}: the column {column} has gone, and stays in staging as null, because its name stands in {named:.300}. "
            "A model that reads it is held back. Take it out there, and run this again."
        )
    else:
        edits.steps.append(f"{table}: remove the column {column}")


def add(edits: Edits, models: Models, new: Staging) -> None:
    """A field that someone has taken out of the model, or has made a comment, does not come back."""
    for path, text in new.files(edits.folder).items():
        file = edits.model(path.stem)
        if path.suffix != ".sql" or "json_field" not in text:
            continue
        if edits[file]:
            _add_to(edits, file, text, models.table)
        elif "json_items" in text and not _has_had(file, "json_items("):
            parent = re.findall(r"ref\('(\w+)'\), '(\w+)'", text)[0]
            if dbt_text.mentions(edits[edits.model(parent[0])], parent[1]):
                edits.steps.append(f"{models.table}: add {file.stem}, for a new list")
                edits[file] = text
                edits[file.with_suffix(".yml")] = new.files(edits.folder).get(
                    path.with_suffix(".yml"), ""
                )


def _add_to(edits: Edits, file: Path, wanted: str, table: str) -> None:
    for selected, call, kind, name in FIELD.findall(wanted):
        column, text = call.split("'")[1], edits[file]
        is_taken_out = call in text or not dbt_text.mentions(text, column) or _has_had(file, call)
        if (
            is_taken_out
            or dbt_text.mentions(text, name)
            or not (longer := dbt_text.add_selected(text, selected))
        ):
            continue
        edits.steps.append(f"{table}: add the field {name} to {file.stem}")
        edits[file] = longer
        if (
            kind not in ("", ", 'json'")
            and name.isidentifier()
            and edits[yml := edits.model(file.stem, ".yml")]
        ):
            edits[yml] = dbt_text.with_fitted(edits[yml], [name], [])


def _has_had(file: Path, text: str) -> bool:
    """In any commit."""
    if not (shutil.which("git") and file.parent.exists()):
        return False
    search = ["git", "log", "-1", "--format=%h", f"-S{text}", "--", file.name]
    return bool(subprocess.run(search, cwd=file.parent, capture_output=True).stdout)
