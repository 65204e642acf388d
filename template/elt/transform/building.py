"""A build: choose what has changed, have dbt make drafts and test them, decide, and publish."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from elt.errors import EltError, Refused
from elt.migrations import logic as logic_in_0_3
from elt.project import settings
from elt.transform import decision, failed_rows, gone_columns, reports
from elt.transform.changes import Changes
from elt.transform.drafts import Drafts
from elt.transform.outcome import FAILED, PASSED, Outcome
from elt.transform.parsed import Parsed
from elt.transform.record import Record
from elt.transform.selection import Selection
from elt.warehouse.publishing import Publisher, Relations, WouldLose


@dataclass(frozen=True)
class Request:
    select: str | None = None
    full_refresh: bool = False
    with_snapshots: bool = True
    with_data_tests: bool = True
    left_alone: Collection[str] = ()
    incomplete: Collection[str] = ()  # raw tables whose readers must wait
    gone: gone_columns.Found = field(default_factory=gone_columns.Found)


class Build:
    def __init__(
        self, parsed: Parsed, request: Request, record: Record, relations: Relations
    ) -> None:
        selected = parsed.selected(request.select) - {*request.left_alone}
        self.parsed, self.graph, self.request = parsed, parsed.graph, request
        graph, selection = self.graph, Selection(self.graph, relations, request.incomplete)
        selected -= {
            key for key in selected if graph[key].kind == "snapshot" and not request.with_snapshots
        }
        complete = selection.complete(selected)
        self.models = graph.in_order(graph.models(complete))
        self.outcome = Outcome(
            bool(complete),
            sorted(node.live.key for node in self.models),
            selection.left_out(selected),
        )
        self.changes = Changes(graph, record, relations)
        forced = {*reports.failing(), *request.gone.failures}
        stale = self.changes.stale_among(complete, forced=None if request.full_refresh else forced)
        due, unguarded = selection.tests_due(complete, graph.models(stale))
        # These have no table, and are recorded under their ids.
        self._alone = {key for key in stale if key in unguarded or graph[key].kind == "function"}
        chosen = graph.models(stale) | due | self._alone
        chosen -= {*request.gone.moot_tests}
        self.chosen = {
            key for key in chosen if request.with_data_tests or graph[key].kind != "test"
        }
        self._changed = {
            key: self.changes.changed_sources(graph[key]) for key in graph.models(stale)
        }

    def run(self) -> None:
        unpublished, remaining = set(self.chosen), set(self.chosen)
        if lacking := remaining & self.request.gone.failures.keys():
            for key in lacking:
                self.outcome.fail(key, self.request.gone.failures[key])
            remaining -= self._decide(lacking, unpublished)
        try:
            while remaining:
                keys = remaining - decision.for_a_later_round(self.graph, remaining)
                remaining -= self._round(keys, unpublished)
        except EltError as error:
            self.outcome.is_final = isinstance(error, Refused)
            self.outcome.fail(reports.PUBLISHING, str(error))
            self._hold(reports.PUBLISHING, dict.fromkeys(unpublished, "is part of that build"))
        built = [node for node in self.models if node.id in self.outcome.published]
        if failure := self.outcome.results.keys() - {reports.PUBLISHING} and self.parsed.run_hooks(
            built
        ):
            self.outcome.fail(reports.HOOKS, failure)

    def _round(self, keys: set[str], unpublished: set[str]) -> set[str]:
        """Returns the nodes that need no further round."""
        graph, target = self.graph, self.parsed.target
        drafts = Drafts(self.parsed, self.changes, keys, full_refresh=self.request.full_refresh)
        with target.publisher() as publisher:
            drafts.prepare(publisher)
        drafts.build()
        with target.publisher() as publisher:
            drafts.check(publisher, relations := publisher.relations(graph.databases))
            compiled = {key: each.compiled_code or "" for key, each in drafts.results.items()}
            early = decision.read_too_early(graph, keys, compiled)
            results = {key: each for key, each in drafts.results.items() if key not in early}
            for each in results.values():  # that folder will be gone
                each.message = each.message and re.sub(r"\s*compiled code at .*", "", each.message)
            self.outcome.results |= results
            failed_rows.store(
                publisher, graph, results, self.outcome, self.parsed.place.drafts, relations
            )
            held = self._decide(keys - early, unpublished)
            passed = {key for key in keys - early if results[key].status in PASSED}
            try:
                self._publish(publisher, drafts, passed - held, passed, relations, unpublished)
            except WouldLose as error:
                if not error.nodes:
                    raise
                for key in error.nodes:
                    self.outcome.fail(key, str(error))
                held |= self._decide(set(error.nodes), unpublished)
                # Their drafts may be used up, so those that could be published get another round.
                early |= (passed & unpublished) - held
            finally:
                self.changes.relations = publisher.relations(graph.databases)
                drafts.remove(publisher, self.changes.relations)
        return (keys - early) | held

    def _decide(self, keys: set[str], unpublished: set[str]) -> set[str]:
        """Returns what waits."""
        results, held = self.outcome.results, set[str]()
        # A hook of the project is no node. After one that starts a run has failed, dbt builds nothing.
        failed = sorted(
            key
            for key, each in results.items()
            if each.status in FAILED and (key in keys or key not in self.graph.nodes)
        )
        for failure in failed:
            if failure in keys:
                reasons = decision.held_by(failure, self.graph, unpublished, self._changed)
            else:
                reasons = dict.fromkeys(
                    unpublished if "on-run-start" in failure else (), "comes after that hook"
                )
            self._hold(failure, reasons)
            held |= reasons.keys()
        for key in sorted(keys - held):
            is_needed = not self.graph[key].only_warns
            if key not in held and is_needed and results[key].status not in (*PASSED, *FAILED):
                if not failed:
                    self.outcome.fail(
                        key, f"dbt has not run it.\n{''.join(self.parsed.dbt.last_lines)}"
                    )
                reasons = decision.held_by(key, self.graph, unpublished, self._changed)
                self._hold(
                    failed[0] if failed else key,
                    dict.fromkeys(reasons.keys() - held, "was not built or tested"),
                )
                held |= reasons.keys()
        return held

    def _hold(self, failure: str, reasons: dict[str, str]) -> None:
        marts = self.outcome.held.setdefault(failure, {})
        for node in self.graph.in_order(self.graph.models(reasons)):
            name = node.live.key.removeprefix(settings.schema_prefix())
            is_kept = not node.is_drafted and self._has_passed(node.id)
            if not (name.startswith("staging.") or is_kept):
                marts[name] = reasons[node.id]

    def _has_passed(self, key: str) -> bool:
        return key in self.outcome.results and self.outcome.results[key].status in PASSED

    def _publish(
        self,
        publisher: Publisher,
        drafts: Drafts,
        free: set[str],
        passed: set[str],
        relations: Relations,
        unpublished: set[str],
    ) -> None:
        """What dbt has built in its place is there for good, also if it is tied to a failure."""
        nodes = self.graph.in_order(passed)
        in_place = [
            node
            for node in nodes
            if node.id in self._alone or (node.is_model and not node.is_drafted)
        ]
        for node in (
            each
            for each in in_place
            if each.is_model and not self.changes.has_same_definition(each)
        ):
            publisher.comment(node.live, "table", node.comments)
        publisher.remember([self.changes.to_record(node, drafts.results) for node in in_place])
        self.outcome.published |= {node.id: node.live.key for node in in_place if node.is_model}
        unpublished -= {node.id for node in in_place}

        if ready := drafts.gather(free, relations):
            drafts.remove(publisher, relations, keep=ready)
            ours = {
                *self.changes.record.published,
                *(n.live.key for n in self.graph.nodes.values() if n.is_model),
            }
            publisher.publish(ready, ours)
        self.outcome.published |= {draft.record.node: draft.live.key for draft in ready}
        unpublished -= free
        old = (
            f"{settings.raw_schema()}.{logic_in_0_3.table_for(d.live.schema, d.live.name)}"
            for d in ready
        )
        publisher.drop({key: relations[key] for key in old if key in relations})
