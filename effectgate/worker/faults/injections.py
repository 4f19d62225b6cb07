"""Cause each kind of fault that model/faults.py lists, as the call reaches the chosen statement."""

import sqlite3
import sys
from collections.abc import Callable, Collection
from typing import Any

from effectgate.model.faults import HELD_FAILURES, Fault
from effectgate.model.statement import ENDINGS, verb
from effectgate.worker.faults import hooks, interrupts, sleeps
from effectgate.worker.sql.drivers import SQLITE3, Driver
from effectgate.worker.sql.log import Draft

if sys.platform != "win32":
    import resource

INJECTED = "failure injected by effectgate"
LOCKS = {
    "lock-reader": "BEGIN; SELECT count(*) FROM sqlite_master",
    "lock-writer": "BEGIN IMMEDIATE",
    "lock-exclusive": "BEGIN EXCLUSIVE",
}


class Injection(hooks.Hooks):
    """A fault at work in one call. It sets `fired` when the call gets to its statement."""

    def __init__(self, fault: Fault, databases: Collection[tuple[Driver, str]], die: Callable[[], None]):
        """`databases` are the paths that the code has opened. They grow in number as the call goes on."""
        self.fault, self.databases, self.die = fault, databases, die


class Error(Injection):
    failure = hooks.Failure(INJECTED, 1, "SQLITE_ERROR")

    def denial(self, number: int, authorizations: int, ends_transaction: bool) -> hooks.Failure | None:
        # FTS compiles statements of its own inside the last one. Counting the authorizer's calls skips them.
        target = self.fault.target
        if self.fired or number < target.number or authorizations != target.authorizations:
            return None
        self.fired = ends_transaction == (verb(target.sql) in ENDINGS)
        return self.failure._replace(sql=target.sql) if self.fired else None


class Full(Error):
    """A full disk is imitated, since a real limit on pages would fire only when the file has to grow."""

    failure = hooks.Failure("database or disk is full", 13, "SQLITE_FULL", rolls_back=True)


class Kill(Injection):
    def starting(self, statement: Draft) -> None:
        if statement.number == self.fault.target.number:
            self.fired = True
            self.die()


class Interrupt(Injection):
    def asking(self, number: int) -> None:
        if not self.fired and number == self.fault.target.number:
            self.fired = True
            interrupts.deliver(self.die)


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
    """A second connection takes a real lock."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.locks: dict[tuple[Driver, str], sqlite3.Connection] = {}

    def apply(self) -> bool:
        # A file that the code has locked is tried again at each statement of a held fault.
        for driver, path in [opened for opened in self.databases if opened not in self.locks]:
            if holder := driver.take_lock(path, LOCKS[self.fault.kind.name]):
                self.locks[driver, path], self.skips_busy_timeout = holder, True
        return bool(self.locks)

    def release(self) -> None:
        while self.locks:
            self.locks.popitem()[1].close()


class Disk(Lasting):
    """Set the limit on file size to 0. Python ignores SIGXFSZ, so each write fails with an error.

    The limit holds only while SQLite runs. Other code would empty its file by opening it, and then fail.
    """

    is_limited = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.limits = resource.getrlimit(resource.RLIMIT_FSIZE)  # once, before any thread can lower it

    def apply(self) -> bool:
        return self._set_the_limit()

    def release(self) -> None:
        self._set_the_limit()

    def in_sqlite(self, change: int) -> None:
        super().in_sqlite(change)
        self._set_the_limit()

    def _set_the_limit(self) -> bool:
        is_due = self.active and self.methods_running > 0
        if is_due != self.is_limited:
            self.is_limited = is_due
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, self.limits[1]) if is_due else self.limits)
        return is_due


INJECTIONS: dict[str, type[Injection]] = {"error": Error, "disk": Disk, "full": Full, "kill": Kill}
INJECTIONS |= dict.fromkeys(LOCKS, Lock)
INJECTIONS |= {"outside": Unreachable, "interrupt": Interrupt, "lost-reply": LostReply}

LACKING: dict[str, str] = {}  # the faults that this system can't have, each with the reason
if not SQLITE3.can_expire_statements:
    _reason = f"SQLite {sqlite3.sqlite_version} cannot fail one statement; use 3.30 or later"
    LACKING |= {"error": _reason, "full": _reason}
if sys.platform == "win32":
    LACKING["disk"] = "Windows has no limit on file size to lower"
