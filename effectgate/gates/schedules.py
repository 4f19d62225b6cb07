"""Which interleavings of two callers are worth a run. Pure functions over the steps of earlier runs."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from effectgate.model.state import SCHEMA_TABLE
from effectgate.model.statement import ANY_TABLE, Statement, verb
from effectgate.model.trial import Schedule

MAX_PREEMPTIONS = 2
COUNTER = re.compile(r"(?i)PRAGMA\s+\S*data_version")  # as FTS5 does by itself


class Step(NamedTuple):  # what the search needs of a statement
    caller: int
    reads: frozenset[str] | None = None  # the tables that it read; None if it did more than read
    writes: frozenset[str] = frozenset()
    in_transaction: bool = False
    has_the_write_lock: bool = False


Steps = Sequence[Step]
_shared_step = functools.cache(Step)  # thousands of plays share a few distinct steps


def step_of(caller: int, statement: Statement | None) -> Step:
    if statement is None:  # a row deep in an executemany
        return _shared_step(caller, in_transaction=True, has_the_write_lock=True)
    word, writes = verb(statement.sql), statement.writes
    reads = word in ("SELECT", "WITH") or not statement.touches_database or COUNTER.match(statement.sql)
    if SCHEMA_TABLE in writes and word != "CREATE":
        writes = frozenset([ANY_TABLE])
    only_reads = reads and statement.authorizations and not writes and not statement.error
    locks = statement.in_transaction, statement.has_the_write_lock
    return _shared_step(caller, statement.reads if only_reads else None, writes, *locks)


def unplayed(played: Mapping[Schedule, Steps], tables: Set[str]) -> list[Schedule]:
    """The schedules to run next, the fewest preemptions first. `tables` change only when a write names them.

    It starts from the serial orders each time, since a later play may show that one more table is written.
    """
    written = {table for steps in played.values() for step in steps for table in step.writes}
    constant = set() if ANY_TABLE in written else tables - written
    level = [schedule for schedule in played if not schedule.preemptions]
    seen: set[object] = set()
    for _ in range(MAX_PREEMPTIONS):
        for schedule in level:
            seen.update(zip(_positions(played[schedule]), (step.caller for step in played[schedule])))
        level = [more for each in level for more in _preempted(each, played[each], constant, seen)]
        if missing := [schedule for schedule in level if schedule not in played]:
            return missing
    return []


def _preempted(schedule: Schedule, steps: Steps, constant: Set[str], seen: set[object]) -> Iterator[Schedule]:
    """Yield each schedule that adds one preemption to this play, and may give a new result."""
    after = max(schedule.preemptions, default=0)
    last_steps = {step.caller: point for point, step in enumerate(steps)}
    for point, position in enumerate(_positions(steps)):
        other = 1 - steps[point].caller
        is_preemption = after < point < last_steps.get(other, 0) and steps[point - 1].caller != other
        if not is_preemption or (position, other) in seen or _is_needless(steps, point, after, constant):
            continue
        seen.add((position, other))
        yield Schedule(schedule.first, (*schedule.preemptions, point))


def _is_needless(steps: Steps, point: int, after: int, constant: Set[str]) -> bool:
    """Whether a preemption before this step gives the same result as one at a neighbouring point.

    While a lock is held, the first point in each turn is kept. From there the other caller can meet the
    lock, hand the turn back, and get it again before the lock is gone.
    """
    earlier, last, step = steps[point - 2], steps[point - 1], steps[point]
    is_first = point < 2 or earlier.caller != step.caller

    def is_unaffected(each: Step) -> bool:
        return each.reads is not None and each.reads <= constant

    if step.has_the_write_lock:  # until the commit, the other caller sees the same rows and the same lock
        return last.has_the_write_lock and not is_first
    if is_unaffected(last) and is_unaffected(step):
        had_read_lock = earlier.in_transaction and bool(earlier.reads) and is_unaffected(earlier)
        if not last.in_transaction or (had_read_lock and not is_first):
            return True
    # If only reads interrupt a read, they give the same result when they come after it.
    cut_in = after > 0 and all(s.caller == step.caller and s.reads is not None for s in steps[after:point])
    return cut_in and next(s for s in steps[point:] if s.caller != step.caller).reads is not None


def _positions(steps: Steps) -> Iterator[object]:
    """Where the two callers stand before each step. The order of adjacent reads does not matter."""
    history, counts = 0, [0, 0]
    for step in steps:
        yield history, *counts
        counts[step.caller] += 1
        if step.reads is None:
            history = hash((history, step.caller, *counts))
