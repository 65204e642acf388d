"""What each of our tasks keeps loaded, for the commands that read a DAG."""

from collections.abc import Callable
from inspect import isfunction
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from elt.pipeline.extract import Source
    from elt.pipeline.sync import ShardedSync, Sync

_by_function: "WeakKeyDictionary[Callable[..., Any], Sync | ShardedSync | Source]" = (
    WeakKeyDictionary()
)


def declare(function: Callable[..., Any], plan: "Sync | ShardedSync | Source") -> None:
    _by_function[function] = plan


def of(task: Any) -> "Sync | ShardedSync | Source | None":
    function = getattr(task, "python_callable", None)
    return _by_function.get(function) if isfunction(function) else None
