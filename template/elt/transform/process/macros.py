"""Which macros a model could call. dbt lists only those that it met while parsing, when `execute` was false."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

JINJA = re.compile(r"(?s)\{[{%].*?[%}]\}")
COMPUTED_CALL = re.compile(
    r"""\bcontext\b|\bdispatch\(\s*(?!(macro_name\s*=\s*)?['"]\w+['"]\s*[,)])"""
)


class Macros:
    def __init__(self, manifest: Any) -> None:
        built_in = re.compile(rf"dbt(_postgres|_{manifest.metadata.adapter_type})?")
        self.by_word: dict[str, list[Any]] = defaultdict(list)
        self.theirs, dbts = [], {"ref", "source", "config", "var"}
        for macro in manifest.macros.values():
            # A call of `name` may be dispatched to `postgres__name`, in any package.
            words = {
                macro.name,
                macro.name.partition("__")[2],
                re.sub(r"^(materialization_\w+)_\w+$", r"\1", macro.name),
            }
            if built_in.fullmatch(macro.package_name):
                dbts |= words if not macro.name.startswith("materialization_") else set()
                continue
            self.theirs.append(macro)
            for word in filter(None, words):
                self.by_word[word].append(macro)
        # dbt may call an override of its own macros for any model. Those that only name things show in the record.
        self.overrides = {
            word for word in dbts & self.by_word.keys() if not word.startswith("generate_")
        }
        self._reach = cache(self._reached_from)

    def within_reach(self, text: str, names: Iterable[str]) -> list[Any]:
        """Those that the text names in any way, those that they name, and so on."""
        if COMPUTED_CALL.search(code := " ".join(JINJA.findall(text))):
            return sorted(self.theirs, key=lambda macro: macro.unique_id)
        words = {*re.findall(r"\w+", code), *names, *self.overrides}
        return self._reach(frozenset(words & self.by_word.keys()))

    def _reached_from(self, words: frozenset[str]) -> list[Any]:
        found, waiting = {}, [macro for word in words for macro in self.by_word[word]]
        while waiting:
            if (macro := waiting.pop()).unique_id in found:
                continue
            found[macro.unique_id], code = macro, " ".join(JINJA.findall(macro.macro_sql))
            if COMPUTED_CALL.search(code) and not macro.original_file_path.startswith(
                "macros/elt/"
            ):
                waiting += self.theirs
            waiting += [
                m for word in {*re.findall(r"\w+", code)} for m in self.by_word.get(word, ())
            ]
        return [found[key] for key in sorted(found)]
