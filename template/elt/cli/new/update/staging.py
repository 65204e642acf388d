"""One raw table's dbt source and staging models, as an update changes them."""

from pathlib import Path

from elt.cli.new.dbt_files import Staging, sources_file
from elt.cli.new.update import dbt_text
from elt.cli.new.update.edits import Edits
from elt.tables import names


class Models:
    def __init__(self, edits: Edits, table: str) -> None:
        self.edits, self.table, self.name = edits, table, f"stg_{table}"
        self.sql, self.yml = edits.model(self.name), edits.model(self.name, ".yml")
        declared = edits.raw_tables()
        self.source = declared.get(table)
        self.history_source = declared.get(history := names.history_table(table))
        reading = (
            file
            for file in edits.models(f"{self.name}_*history.sql")
            if f"'{history}'" in edits[file]
        )
        self.history = next(reading, None)

    def add_column(self, column: str, new: Staging) -> None:
        """`new` is what `elt new` would write today."""
        edits, clean = self.edits, new.clean[column]
        declared = dbt_text.entry(
            sources_file(edits.name, [new.found], None),
            *self._in_source(self.table),
            "columns",
            column,
        )
        for source in filter(None, [self.source, self.history_source]):
            file = edits.project.root / source.file
            if column not in source.columns:
                edits[file] = dbt_text.add_entry(
                    edits[file], declared, *self._in_source(source.table), "columns"
                )
        if dbt_text.is_known(edits[self.sql], column):
            return  # someone has added it by hand
        # It has been there under its own name, by which a model may read it.
        keeps_its_name = bool(self.readers_of(column)) or dbt_text.mentions(edits[self.sql], clean)
        selected = new.selected(column, as_it_is=keeps_its_name)
        for file in filter(None, [self.sql, self.history]):
            if text := dbt_text.add_selected(edits[file], selected):
                edits[file] = dbt_text.add_known(text, column)
            elif "other_columns" not in edits[file]:
                edits.notes.append(
                    f"{edits.shown(file)} is edited too much to gain {column}. Add it there if you need it."
                )
        if not (keeps_its_name and clean != column):
            described = dbt_text.entry(new.properties(), "models", self.name, "columns", clean)
            edits[self.yml] = dbt_text.add_entry(
                edits[self.yml], described, "models", self.name, "columns"
            )

    def remove_column(self, column: str) -> list[Path]:
        """Returns the files that may read it. If there are any, it changes nothing."""
        edits = self.edits
        text, own = dbt_text.remove_selected(edits[self.sql], column)
        lists = [
            file
            for file in self.lists()
            if any(f"ref('{self.name}'), '{name}'" in edits[file] for name in own)
        ]
        lists += [
            file for file in edits.readers_of({each.stem for each in lists}) if file in self.lists()
        ]
        readers = [file for name in own for file in self.readers_of(name) if file not in lists]
        readers += [
            file for file in edits.readers_of({each.stem for each in lists}) if file not in lists
        ]
        if readers := [*[self.sql] * dbt_text.mentions(text, column), *dict.fromkeys(readers)]:
            return readers
        edits[self.sql] = text
        for name in own:
            edits[self.yml] = dbt_text.replace_entry(
                edits[self.yml], "", "models", self.name, "columns", name
            )
        edits[self.yml] = dbt_text.with_fitted(edits[self.yml], [], own)
        self._remove_models(lists)
        self._remove_tests_against(self.name, own)
        if self.history:  # `other_columns` goes on showing its past values
            edits[self.history] = dbt_text.remove_known(
                dbt_text.remove_selected(edits[self.history], column)[0], column
            )
        if self.source:
            file = edits.project.root / self.source.file
            edits[file] = dbt_text.replace_entry(
                edits[file], "", *self._in_source(self.table), "columns", column
            )
        return []

    def add_history(self, new: Staging) -> None:
        """If the DAG keeps one, and dbt does not know of it yet."""
        edits = self.edits
        if self.history_source or self.table not in edits.histories:
            return
        new.found.has_history = True
        new.avoid([file.stem.removeprefix("stg_") for file in edits.models("stg_*.sql")])
        history = new.history()
        edits.steps.append(f"{self.table}: add stg_{history.model_name}")
        edits[edits.folder / f"_source_{history.name}.yml"] = sources_file(
            edits.name, [history.found], None, watches=False
        )
        for file, text in new.files(edits.folder).items():
            if file.stem == f"stg_{history.model_name}":
                edits[file] = text

    def set_type(self, column: str, new: Staging) -> None:
        if self.source:
            file, path = (
                self.edits.project.root / self.source.file,
                (*self._in_source(self.table), "columns", column),
            )
            old, kind = (
                dbt_text.entry(self.edits[file], *path),
                dbt_text.entry(sources_file(self.edits.name, [new.found], None), *path),
            )
            if old.count("\n") == 1 and old.count(":") == 2:  # or it has more than `elt new` wrote
                self.edits[file] = dbt_text.replace_entry(self.edits[file], kind, *path)

    def remove(self) -> list[Path]:
        """With a table that has gone. Returns the files that read it. If there are any, it changes nothing."""
        edits, own = self.edits, [self.sql, *self.lists()]
        if readers := [file for file in edits.readers_of({self.name}) if file not in own]:
            return readers
        self._remove_models(own)
        if self.source:
            file = edits.project.root / self.source.file
            edits[file] = dbt_text.replace_entry(edits[file], "", *self._in_source(self.table))
            if "tables:" not in edits[file] and edits[file].count("- name:") == 1:
                edits.remove(file)
        if self.history_source:
            file, path = (
                edits.project.root / self.history_source.file,
                self._in_source(self.history_source.table),
            )
            first, *rest = dbt_text.entry(edits[file], *path).splitlines(keepends=True) or [""]
            if first and not any(line.startswith("  config:") for line in rest):
                frozen = "  config: { meta: { frozen: true } } # its source has dropped the table\n"
                edits[file] = dbt_text.replace_entry(
                    edits[file], "".join([first, frozen, *rest]), *path
                )
        return []

    def lists(self) -> list[Path]:
        """The models of its lists, and of theirs."""
        found = self.edits.readers_of({self.name})
        return [
            file
            for file in found
            if file.stem.startswith(f"{self.name}_") and "json_items(" in self.edits[file]
        ]

    def readers_of(self, column: str) -> list[Path]:
        """Those that come after it, and have that word."""
        return [
            file
            for file in self.edits.readers_of({self.name})
            if dbt_text.mentions(self.edits[file], column)
        ]

    def _in_source(self, table: str) -> tuple[str, ...]:
        return "sources", self.edits.name, "tables", table

    def _remove_models(self, files: list[Path]) -> None:
        for file in files:
            self.edits.remove(self.edits.model(file.stem, ".yml"))
            self.edits.remove(file)
            self._remove_tests_against(file.stem, None)

    def _remove_tests_against(self, model: str, columns: list[str] | None) -> None:
        for file in self.edits.models("stg_*.yml"):
            if model in self.edits[file]:
                self.edits[file] = dbt_text.without_tests_against(self.edits[file], model, columns)
