"""Shards and history, as whole runs."""

from benchmarks.harness import Bench, Cost, report
from benchmarks.runs import NEW, after, shop, typed
from benchmarks.tables import changes, execute, fill

TABLES, HISTORY_ROWS = 20, 300_000
CHANGE = {"orders": "quantity = quantity + 1", "documents": "updated_at = now()"}


def shards(bench: Bench) -> None:
    from servers import postgres_server

    with postgres_server() as server:
        for flags in ([], ["--log"]):
            runs = []
            for count in (50, 1):
                source = server.new_database()
                for number in range(TABLES):
                    fill(server, source, f"t{number}", 100)
                for shard in range(count):
                    copies = (
                        f"create table tenant_{shard}.t{n} (like t{n} including all); insert into tenant_{shard}.t{n} table t{n}"
                        for n in range(TABLES)
                    )
                    execute(server, source, f"create schema tenant_{shard}", *copies)
                project = shop(bench, f"shards-{count}{''.join(flags)}", source)
                typed(project, *NEW[:-1], "tenant_*", *flags)
                typed(project, "run", "shop")
                changed = [changes(f"tenant_0.t{n}", 100) for n in range(TABLES)]
                runs.append(after(server, source, changed, project))
            many, one = bench.medians(*runs)
            report(
                f"50 shards of {TABLES} tables, one changed {''.join(flags)}",
                many,
                "one shard",
                one,
            )


def history(bench: Bench) -> None:
    from servers import postgres_server

    with postgres_server() as server:
        for shape in CHANGE:
            for flags in ([], ["--log"]):
                firsts, runs = list[Cost](), []
                for own in (["--history"], []):
                    fill(server, source := server.new_database(), "orders", HISTORY_ROWS, shape)
                    project = shop(bench, f"history-{shape}{''.join(flags + own)}", source)
                    typed(project, *NEW, *flags, *own)
                    firsts.append(typed(project, "run", "shop"))
                    runs.append(
                        after(
                            server,
                            source,
                            [f"update orders set {CHANGE[shape]} where id % 100 = 0"],
                            project,
                        )
                    )
                name = f"`--history {''.join(flags)}`, {shape}"
                report(f"{name}, the first run, once", firsts[0], "with no history", firsts[1])
                kept, plain = bench.medians(*runs)
                report(f"{name}, 1% changed", kept, "with no history", plain)
