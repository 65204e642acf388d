"""Erases a person from every store, and keeps them out. `plan.py` finds what must go.

The digests are recorded first, so from then on no load brings a row back. Every later step can be run
again from those alone. Each store says how it forgets, in the `forgetting.py` of its folder.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from elt import transform, warehouse
from elt.erasing.plan import Plan
from elt.errors import EltError
from elt.lake import erasures, private_columns
from elt.project import paths
from elt.ref import Built
from elt.transform import forgetting as models
from elt.warehouse import erased
from elt.warehouse import forgetting as raw_tables


def erase(plan: Plan, forget_traces: Callable[[], None]) -> Built:
    """`forget_traces` is for XCom and the logs, which need Airflow: see `traces.py`."""
    private_columns.check_key()
    erasures.change(lambda known: _begin(known, plan))
    erased.save(warehouse.connect())
    forget_traces()
    try:
        for table in sorted(plan.tables):
            raw_tables.forget(table, plan.own(table))
        models.forget(plan.nodes, plan.rules + plan.histories)
        built = transform.build_anew(plan.project, plan.nodes, plan.tables)
    except EltError as error:
        raise EltError(
            f"{error}\nThe erase is not finished, so marts may still have the rows. Mend that, and run: elt erase"
        ) from None
    paths.remove_abandoned_scratch()
    erasures.change(_finish)
    return built


def _begin(known: erasures.Erasures, plan: Plan) -> None:
    for is_history, rules in ((False, plan.rules), (True, plan.histories)):
        known.add(
            erasures.Entry(table, list(r.columns), set(r.digests), is_history, r.shard)
            for table, r in rules
        )
    counted_before = {name: rows for name, rows in (known.pending or {}).items() if rows}
    known.pending = plan.rows | counted_before


def _finish(known: erasures.Erasures) -> None:
    if known.pending is not None:
        known.done.append(erasures.Done(datetime.now(UTC), known.pending))
    known.entries = [entry for entry in known.entries if not entry.is_history]
    known.pending = None
