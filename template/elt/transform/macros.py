"""Which macros a model could call. dbt lists only those that it met while parsing, when `execute` was false."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from elt.transform import workspace

JINJA = re.compile(r"(?s)\{[{%].*?[%}]\}")
COMPUTED_CALL = re.compile(
    r"""\bcontext\b|\bdispatch\(\s*(?!(macro_name\s*=\s*)?['"]\w+['"]\s*[,)])"""
)


@dataclass(frozen=True)
class Macro:
    id: str
    name: str
    package: str
    text: str
    is_ours: bool  # the template's

    @cached_property
    def code(self) -> str:
        return " ".join(JINJA.findall(self.text))


class Macros:
    def __init__(self, manifest: Mapping[str, Any]) -> None:
        built_in = re.compile(rf"dbt(_postgres|_{manifest['metadata']['adapter_type']})?")
        self.by_word: dict[str, list[Macro]] = defaultdict(list)
        self.all, dbts = list[Macro](), {"ref", "source", "config", "var"}
        for key, found in sorted(manifest["macros"].items()):
            name, text = workspace.as_written(found["name"]), found["macro_sql"]
            # A call of `name` may be dispatched to `postgres__name`, in any package.
            words = {
                name,
                name.partition("__")[2],
                re.sub(r"^(materialization_\w+)_\w+$", r"\1", name),
            }
            if built_in.fullmatch(found["package_name"]):
                dbts |= words if not name.startswith("materialization_") else set()
            elif workspace.ADDED not in text:
                is_ours = found["original_file_path"].startswith("macros/elt/")
                self.all.append(
                    Macro(
                        workspace.as_written(key),
                        name,
                        found["package_name"],
                        workspace.as_written(text),
                        is_ours,
                    )
                )
                for word in filter(None, words):
                    self.by_word[word].append(self.all[-1])
        # dbt may call an override of its own macros for any model. Those that only name things show in the record.
        self.overrides = {
            word for word in dbts & self.by_word.keys() if not word.startswith("generate_")
        }
        self._reach = cache(self._reached_from)

    def within_reach(self, text: str, names: Iterable[str] = ()) -> list[Macro]:
        """Those that the text names in any way, those that they name, and so on."""
        if COMPUTED_CALL.search(code := " ".join(JINJA.findall(text))):
            return sorted(self.all, key=lambda macro: macro.id)
        return self.named_in(code, names)

    def named_in(self, code: str, names: Iterable[str] = ()) -> list[Macro]:
        return self._reach(frozenset({*re.findall(r"\w+", code), *names} & self.by_word.keys()))

    def _reached_from(self, words: frozenset[str]) -> list[Macro]:
        found, waiting = {}, [macro for word in words for macro in self.by_word[word]]
        while waiting:
            if (macro := waiting.pop()).id in found:
                continue
            found[macro.id] = macro
            if COMPUTED_CALL.search(macro.code) and not macro.is_ours:
                waiting += self.all
            waiting += [
                m for word in {*re.findall(r"\w+", macro.code)} for m in self.by_word.get(word, ())
            ]
        return [found[key] for key in sorted(found)]

    def called_by(self, text: str) -> list[Macro]:
        """Only those that it calls by name, for a question whose answer in doubt is no."""
        found, waiting = dict[str, Macro](), [text]
        while waiting:
            for word in variables_in(waiting.pop()) & self.by_word.keys():
                new = [macro for macro in self.by_word[word] if macro.id not in found]
                found |= {macro.id: macro for macro in new}
                waiting += [macro.text for macro in new if not macro.is_ours]
        return list(found.values())


@cache
def variables_in(text: str) -> frozenset[str]:
    """The names that its Jinja uses. A word in a comment, in quotes or in the SQL is none."""
    return frozenset(value for _, kind, value in _jinja().lex(text) if kind == "name")


@cache
def _jinja() -> Any:
    from jinja2 import Environment

    return Environment(autoescape=True)
