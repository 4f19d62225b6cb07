"""The kinds of fault. KINDS, at the end, is the only place that knows one from another."""

import sqlite3
import sys
from collections.abc import Callable, Collection
from typing import NamedTuple

from effectgate.model.program import Program
from effectgate.model.statement import ENDINGS, Draft, Statement, verb
from effectgate.worker.faults import interrupts, sleeps
from effectgate.worker.faults.hooks import Denial, Failure, Hooks
from effectgate.worker.sql.drivers import SQLITE3, Driver

if sys.platform != "win32":
    import resource

# A held fault gives way after this many failures, so that code which retries gets through.
HELD_FAILURES = 20
INJECTED = "failure injected by effectgate"


class Reach(NamedTuple):
    """What a fault may use of the worker."""

    databases: Collection[tuple[Driver, str]]  # the paths that the code has opened, growing as it goes
    die: Callable[[], None]


class Injection(Hooks):
    """A fault at work in one call. It sets `fired` when the call gets to its statement."""

    def __init__(self, fault: "Fault", reach: Reach) -> None:
        self.fault, self.reach = fault, reach


class Error(Injection):
    failure = Failure(INJECTED, 1, "SQLITE_ERROR")

    def denial(self, number: int, authorizations: int, ends_transaction: bool) -> Denial | None:
        # Counting the authorizer's calls steps over what FTS compiles inside the last statement.
        target = self.fault.target
        if self.fired or number < target.number or authorizations != target.authorizations:
            return None
        self.fired = ends_transaction == (verb(target.sql) in ENDINGS)
        return Denial(target.sql, self.failure) if self.fired else None


class Full(Error):
    """A real limit on pages would fire only when the file has to grow."""

    failure = Failure("database or disk is full", 13, "SQLITE_FULL", rolls_back=True)


class Kill(Injection):
    def starting(self, statement: Draft) -> None:
        if statement.number == self.fault.target.number:
            self.fired = True
            self.reach.die()


class Interrupt(Injection):
    def asking(self, number: int) -> None:
        if not self.fired and number == self.fault.target.number:
            self.fired = True
            interrupts.deliver(self.reach.die)


class Unreachable(Injection):
    def calling_out(self, call: Draft) -> None:
        target = self.fault.target
        if not self.fired and call.number >= target.number and call.outside == target.outside:
            self.fired = call.under_fault = True
            call.error = f"ConnectionError: {INJECTED}"
            sleeps.skip_next()
            raise ConnectionError(INJECTED)


class LostReply(Injection):
    """The call runs undisturbed. It is the caller who does not hear of it."""

    fired = True


class Lasting(Injection):
    """A fault that lasts for one statement, or is held."""

    active = False
    failures = 0

    def starting(self, statement: Draft) -> None:
        self.moving_on()
        if statement.number == self.fault.target.number:
            self.fired = self.active = True
        if self.active and not statement.outside:
            statement.under_fault = self.apply()

    def failed(self, statement: Draft) -> None:
        self.failures += statement.under_fault
        if not self.fault.held or self.failures >= HELD_FAILURES:
            self.lift()

    def moving_on(self) -> None:
        if not self.fault.held:
            self.lift()

    def lift(self) -> None:
        if self.active:
            self.active = False
            self.release()

    def apply(self) -> bool:
        """Put the fault in force if it can be, and say whether it is."""
        raise NotImplementedError

    def release(self) -> None:
        raise NotImplementedError


class Lock(Lasting):
    sql: str

    def __init__(self, fault: "Fault", reach: Reach) -> None:
        super().__init__(fault, reach)
        self.holders: dict[tuple[Driver, str], sqlite3.Connection] = {}

    def apply(self) -> bool:
        # A file that the code has locked is tried again at each statement of a held fault.
        for driver, path in [opened for opened in self.reach.databases if opened not in self.holders]:
            if holder := driver.take_lock(path, self.sql):
                self.holders[driver, path], self.skips_busy_timeout = holder, True
        return bool(self.holders)

    def release(self) -> None:
        while self.holders:
            self.holders.popitem()[1].close()


class ReaderLock(Lock):
    sql = "BEGIN; SELECT count(*) FROM sqlite_master"


class WriterLock(Lock):
    sql = "BEGIN IMMEDIATE"


class ExclusiveLock(Lock):
    sql = "BEGIN EXCLUSIVE"


class Disk(Lasting):
    """No file may hold a byte. Python ignores SIGXFSZ, so each write fails with an error.

    That holds only while SQLite runs. Other code would open its file, which empties it, and then fail.
    """

    methods_running = 0
    is_limited = False

    def __init__(self, fault: "Fault", reach: Reach) -> None:
        super().__init__(fault, reach)
        self.limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def apply(self) -> bool:
        return self._set_the_limit()

    def release(self) -> None:
        self._set_the_limit()

    def entering_sqlite(self) -> None:
        self.methods_running += 1
        self._set_the_limit()

    def leaving_sqlite(self) -> None:
        self.methods_running -= 1
        self._set_the_limit()

    def _set_the_limit(self) -> bool:
        is_due = self.active and self.methods_running > 0
        if is_due != self.is_limited:
            self.is_limited = is_due
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, self.limits[1]) if is_due else self.limits)
        return is_due


def any_statement(statement: Statement) -> bool:
    return True


def is_sql(statement: Statement) -> bool:
    return not statement.outside


def is_outside(statement: Statement) -> bool:
    return bool(statement.outside)


def is_last(statement: Statement) -> bool:
    return statement.is_last


def interruptible(statement: Statement) -> bool:
    return statement.can_be_interrupted


def deniable(statement: Statement) -> bool:
    return statement.authorizations > 0 and verb(statement.sql) not in ENDINGS


def touches_database(statement: Statement) -> bool:
    return statement.touches_database


def needs_space(statement: Statement) -> bool:
    return statement.authorizations > 0 and statement.on_disk and bool(statement.writes or statement.commits)


def nothing_lacking() -> str | None:
    return None


def expiry_lacking() -> str | None:
    reason = f"SQLite {sqlite3.sqlite_version} cannot fail one statement; use 3.30 or later"
    return None if SQLITE3.can_expire_statements else reason


def size_limit_lacking() -> str | None:
    return "Windows has no limit on file size to lower" if sys.platform == "win32" else None


class Kind(NamedTuple):
    name: str  # in a trial's name
    column: str  # in a report's grid
    injection: type[Injection]
    can_hit: Callable[[Statement], bool] = is_sql
    is_realistic_at: Callable[[Statement], bool] = any_statement  # elsewhere only --only aims it
    lacking: Callable[[], str | None] = nothing_lacking  # why this platform can't have it, if so
    has_a_real_cause: bool = True  # if not, a finding leads with another kind where it can
    key: str | None = None  # of the suite, if the fault runs only with that
    cuts_short: bool = False  # the call gets no chance to answer, and may leave either state
    loses_the_reply: bool = False

    @property
    def can_be_held(self) -> bool:
        return issubclass(self.injection, Lasting)

    def is_asked_for(self, program: Program) -> bool:
        return self.key is None or bool(getattr(program, self.key))

    def aims_at(self, statement: Statement) -> bool:
        return not statement.is_inner_row and self.can_hit(statement) and self.is_realistic_at(statement)


class Fault(NamedTuple):
    kind: Kind
    target: Statement  # as the clean run had it
    held: bool = False


KINDS = (
    Kind("error", "error", Error, deniable, touches_database, expiry_lacking, has_a_real_cause=False),
    Kind("lock-reader", "lock", ReaderLock),
    Kind("lock-writer", "lock", WriterLock),
    Kind("lock-exclusive", "lock", ExclusiveLock),
    Kind("disk", "disk", Disk, lacking=size_limit_lacking),
    Kind("full", "disk", Full, can_hit=needs_space, lacking=expiry_lacking),
    Kind("kill", "kill", Kill, can_hit=any_statement, cuts_short=True),
    Kind("outside", "outside", Unreachable, can_hit=is_outside, key="outside"),
    Kind("interrupt", "interrupt", Interrupt, can_hit=interruptible, key="interrupts", cuts_short=True),
    Kind("lost-reply", "reply", LostReply, can_hit=is_last, key="retried", loses_the_reply=True),
)
