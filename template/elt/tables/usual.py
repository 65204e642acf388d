"""Whether a load is far outside its table's own history."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median

from msgspec import Struct

FAR = 4  # times more than the most, or less than the least
FEWEST_ROWS = 100  # by which a count must be off
FEWEST_DELETES = 20
FAR_SHARE = 0.3  # of nulls
FEWEST_PEERS, MOST_PEERS = 3, 10


class Change(Struct, frozen=True, array_like=True):
    at: datetime  # for a file of a period, the period's start
    added: int
    changed: int
    deleted: int
    rows: int  # of the table, before it


def peers(earlier: Sequence[Change], now: Change) -> list[Change]:
    """The last loads of the same weekday and hour. With no weekly rhythm to go by, the last of any."""
    gap = _usual_gap(earlier)
    if gap > timedelta(days=2):
        return list(earlier[-MOST_PEERS:])

    def is_alike(each: Change) -> bool:
        weeks = (now.at - each.at) / timedelta(weeks=1)
        return weeks > 0.5 and abs(weeks - round(weeks)) * timedelta(weeks=1) <= gap / 2

    return [each for each in earlier if is_alike(each)][-MOST_PEERS:]


def unusual_counts(earlier: Sequence[Change], now: Change, *, is_file: bool) -> Iterator[str]:
    """`earlier` is in order, and lacks the table's first read. A file's rows do not depend on when it is loaded."""
    alike = peers(earlier, now)
    # A run that comes late brings more, and one that comes early less.
    stretch = 1 if is_file or not earlier[1:] else (now.at - earlier[-1].at) / _usual_gap(earlier)
    is_known = len(alike) >= FEWEST_PEERS
    if now.deleted >= FEWEST_DELETES and not is_known:
        most = max((each.deleted for each in earlier), default=0)
        if now.deleted > max(FAR * most, now.rows / 10):
            yield f"deleted {now.deleted:,} of its {now.rows:,} rows, where {most:,} was the most so far"
    for what in ("added", "changed", "deleted") if is_known else ():
        counts, count = [getattr(each, what) for each in alike], getattr(now, what)
        least, most = min(counts), max(counts)
        far = FAR * max((most + 1) / (least + 1), 1) ** 0.5  # an uneven table gets more room
        ever = max(getattr(each, what) for each in earlier)
        high = min(far * most, FAR * ever) if stretch < 1.5 else FAR * ever * stretch
        fewest = (
            min(max(FEWEST_DELETES, now.rows // 10), FEWEST_ROWS)
            if what == "deleted"
            else FEWEST_ROWS
        )
        is_high = count > max(high, most + fewest) and (2 * least > most or count > 2 * ever)
        is_low = what == "added" and stretch > 0.8 and count < min(least / far, least - FEWEST_ROWS)
        if is_high or is_low:
            of = f" of its {now.rows:,}" if what == "deleted" else ""
            yield f"{what} {count:,}{of} rows, where {least:,} to {most:,} is usual at that time of the week"


def unusual_nulls(
    earlier: Mapping[str, Sequence[float]], now: Mapping[str, float]
) -> Iterator[str]:
    """By column, the shares of null in loads of at least `FEWEST_ROWS`."""
    for column, share in now.items():
        shares = earlier.get(column, ())
        if (
            len(shares) > FEWEST_PEERS
            and not min(shares) - FAR_SHARE < share < max(shares) + FAR_SHARE
        ):
            yield f"has null in {share:.0%} of {column}, where {min(shares):.0%} to {max(shares):.0%} is usual"


def _usual_gap(earlier: Sequence[Change]) -> timedelta:
    gaps = [(b.at - a.at).total_seconds() for a, b in pairwise(earlier)]
    return timedelta(seconds=max(median(gaps), 1) if gaps else 86400)
