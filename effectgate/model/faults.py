"""The table of faults. worker/faults/injections.py has the code that causes each one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from effectgate.model.statement import ENDINGS, Statement, verb

# A held fault ends after this many failed statements, so that code which retries gets through.
HELD_FAILURES = 20


class Kind(NamedTuple):
    name: str  # in a trial's name
    column: str  # in a report's grid
    can_hit: Callable[[Statement], bool] = lambda s: not s.outside
    is_realistic_at: Callable[[Statement], bool] = lambda s: True  # only --only aims it at other statements
    can_be_held: bool = False  # until the call ends
    has_a_real_cause: bool = True  # if not, a finding shows another kind of fault where it can
    key: str | None = None  # the key that a suite needs in order to get this fault
    cuts_short: bool = False  # the call gets no chance to answer, so it may keep all of its work or none
    loses_the_reply: bool = False

    def aims_at(self, statement: Statement) -> bool:
        return not statement.is_inner_row and self.can_hit(statement) and self.is_realistic_at(statement)

    def spelled(self, held: bool) -> str:
        return f"{self.name}-held" if held else self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker is sent only the name, since pickle can't send a lambda."""
        return kind_named, (self.name,)


class Fault(NamedTuple):
    kind: Kind
    target: Statement  # as the clean run had it
    held: bool = False


def _can_be_denied(statement: Statement) -> bool:
    return statement.authorizations > 0 and verb(statement.sql) not in ENDINGS


def _needs_space(statement: Statement) -> bool:
    return statement.authorizations > 0 and statement.on_disk and bool(statement.writes or statement.commits)


def _can_be_locked_out(statement: Statement) -> bool:
    return statement.touches_database and not statement.has_the_write_lock


def _may_write(statement: Statement) -> bool:
    return statement.touches_database and (bool(statement.writes) or verb(statement.sql) != "SELECT")


# The strongest lock comes first, since it often shows what the others would do.
KINDS = (
    Kind("error", "error", _can_be_denied, lambda s: s.touches_database, has_a_real_cause=False),
    Kind("lock-exclusive", "lock", is_realistic_at=_can_be_locked_out, can_be_held=True),
    Kind(
        "lock-writer",
        "lock",
        is_realistic_at=lambda s: _can_be_locked_out(s) and _may_write(s),
        can_be_held=True,
    ),
    Kind("lock-reader", "lock", is_realistic_at=_may_write, can_be_held=True),
    Kind("disk", "disk", can_be_held=True),
    Kind("full", "disk", _needs_space),
    KILL := Kind("kill", "kill", lambda s: True, cuts_short=True),
    Kind("outside", "outside", lambda s: bool(s.outside), key="outside"),
    Kind("interrupt", "interrupt", lambda s: s.can_be_interrupted, key="interrupts", cuts_short=True),
    Kind("lost-reply", "reply", lambda s: s.is_last, key="retried", loses_the_reply=True),
)


def kind_named(name: str) -> Kind:
    return next(kind for kind in KINDS if kind.name == name)
