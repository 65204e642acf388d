"""What a build has done."""

from dataclasses import dataclass, field

from msgspec import Struct

PASSED = ("success", "pass", "warn", "no-op", "reused")
FAILED = ("fail", "error", "partial success", "runtime error")


class Result(Struct):
    """As in dbt's `run_results.json`."""

    unique_id: str
    status: str
    message: str | None = None
    compiled_code: str | None = None


@dataclass
class Outcome:
    has_match: bool = False
    selected: list[str] = field(default_factory=list)  # relations, also those that needed no build
    left_out: dict[str, list[str]] = field(
        default_factory=dict
    )  # by the raw table that they wait for
    results: dict[str, Result] = field(default_factory=dict)  # all by node
    published: dict[str, str] = field(default_factory=dict)  # with their relations
    failed_rows: dict[str, str] = field(default_factory=dict)  # the table that has a test's
    held: dict[str, dict[str, str]] = field(
        default_factory=dict
    )  # by a failure, each mart and why it waits
    is_final: bool = True  # whether another try would end the same way

    @property
    def failures(self) -> list[Result]:
        return [each for each in self.results.values() if each.status in FAILED]

    @property
    def held_marts(self) -> list[str]:
        return sorted({mart for marts in self.held.values() for mart in marts})

    def fail(self, key: str, message: str) -> None:
        self.results[key] = Result(key, "error", message)

    def query(self, test: str) -> str:
        return f"select * from {self.failed_rows[test]}" if test in self.failed_rows else ""
