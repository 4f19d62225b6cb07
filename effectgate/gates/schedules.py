"""Which interleavings of two callers are worth a run. Pure functions over the steps of earlier runs."""

from collections.abc import Iterator, Sequence

from effectgate.trials.names import Schedule
from effectgate.worker.statements import Statement, verb

MAX_PREEMPTIONS = 2

# The caller of each statement, and whether it only read.
Steps = Sequence[tuple[int, bool]]


def only_reads(statement: Statement) -> bool:
    reads = verb(statement.sql) in ("SELECT", "WITH") or not statement.touches_database
    return reads and not statement.writes and not statement.error


def next_schedules(plays: Sequence[tuple[Schedule, Steps]], seen: set[object]) -> list[Schedule]:
    """Each way to preempt these plays once more, unless it only reorders reads."""
    for _, steps in plays:
        seen.update(zip(positions(steps), (caller for caller, _ in steps)))
    schedules = []
    for schedule, steps in plays:
        order = [caller for caller, _ in steps]
        after = max(schedule.preemptions, default=0)
        for point, position in enumerate(positions(steps)):
            other = 1 - order[point]
            if point <= after or order[point - 1] == other or other not in order[point:]:
                continue
            # Reads that cut in before another read could as well cut in after it.
            cut_in = after and set(steps[after:point]) == {(1 - other, True)}
            if cut_in and steps[order.index(other, point)] == (other, True):
                continue
            if (position, other) not in seen:
                seen.add((position, other))
                schedules.append(Schedule(schedule.first, (*schedule.preemptions, point)))
    return schedules


def positions(steps: Steps) -> Iterator[object]:
    """Where the two callers stand before each step. The order of adjacent reads leaves no mark."""
    history: tuple[object, ...] = ()
    counts = [0, 0]
    for caller, reads in steps:
        yield history, *counts
        counts[caller] += 1
        if not reads:
            history = (history, caller, *counts)
