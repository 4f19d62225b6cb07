"""What happens to a call as its statements start: a fault, or a wait for its turn."""

import os
import sqlite3
import sys
from collections.abc import Callable, Collection

from effectgate.values import Fault, Statement

# A held fault gives way after this many failures, so that code which retries gets through.
HELD_FAILURES = 20
LOCKS = {
    "lock-reader": "BEGIN; SELECT count(*) FROM sqlite_master",
    "lock-writer": "BEGIN IMMEDIATE",
    "lock-exclusive": "BEGIN EXCLUSIVE",
}
# Saved now, because the probe replaces sqlite3.connect and must not see these connections.
_connect = sqlite3.connect


class Interference:
    """The hooks that the probe calls. As it stands, it is the clean run."""

    came_due = False
    skips_busy_timeout = False

    def denies(self, number: int, authorizations: int) -> bool:
        """SQLite is compiling what will be statement `number`."""
        return False

    def starting(self, statement: Statement) -> None:
        """The statement is about to run."""

    def failed(self, statement: Statement) -> None:
        """It raised an OperationalError."""

    def moving_on(self) -> None:
        """The code asks sqlite3 for something new."""

    def lift(self) -> None:
        """The call is over."""


class Error(Interference):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault

    def denies(self, number: int, authorizations: int) -> bool:
        # Counting the authorizer's calls steps over what FTS compiles inside the last statement.
        due = number >= self.fault.number and authorizations == self.fault.authorizations
        if self.came_due or not due:
            return False
        self.came_due = True
        return True


class Kill(Interference):
    def __init__(self, fault: Fault, die: Callable[[], None]) -> None:
        self.fault, self.die = fault, die

    def starting(self, statement: Statement) -> None:
        if statement.number == self.fault.number:
            self.came_due = True
            self.die()


class Lasting(Interference):
    """A fault that lasts for one statement, or is held."""

    def __init__(self, fault: Fault) -> None:
        self.fault, self.active, self.failures = fault, False, 0

    def starting(self, statement: Statement) -> None:
        self.moving_on()
        if statement.number == self.fault.number:
            self.came_due = self.active = True
        if self.active:
            statement.under_fault = self.apply()

    def failed(self, statement: Statement) -> None:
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
    def __init__(self, fault: Fault, databases: Collection[str]) -> None:
        super().__init__(fault)
        self.databases = databases
        self.holders: dict[str, sqlite3.Connection] = {}

    def apply(self) -> bool:
        # A file that the code has locked is tried again at each statement of a held fault.
        for path in [path for path in self.databases if path not in self.holders]:
            if holder := _take_lock(path, self.fault.kind):
                self.holders[path], self.skips_busy_timeout = holder, True
        return bool(self.holders)

    def release(self) -> None:
        while self.holders:
            self.holders.popitem()[1].close()


def _take_lock(path: str, kind: str) -> sqlite3.Connection | None:
    if not os.path.isfile(path):
        return None
    holder = _connect(path, timeout=0, check_same_thread=False)
    try:
        holder.executescript(LOCKS[kind])
    except sqlite3.DatabaseError:
        holder.close()
        return None
    return holder


def is_write_locked(path: str) -> bool:
    if holder := _take_lock(path, "lock-writer"):
        holder.close()
    return holder is None and os.path.isfile(path)


if sys.platform != "win32":
    import resource

    class Disk(Lasting):
        """No file may hold a byte. Python ignores SIGXFSZ, so each write fails with an error."""

        def __init__(self, fault: Fault) -> None:
            super().__init__(fault)
            self.limits = resource.getrlimit(resource.RLIMIT_FSIZE)

        def apply(self) -> bool:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, self.limits[1]))
            return True

        def release(self) -> None:
            resource.setrlimit(resource.RLIMIT_FSIZE, self.limits)


class Turns(Interference):
    """One caller of a race. `wait` hands the turn back, and returns the next one's length."""

    skips_busy_timeout = True

    def __init__(self, length: int, wait: Callable[[int], int]) -> None:
        self.remaining, self.wait = length, wait

    def starting(self, statement: Statement) -> None:
        if self.remaining <= 0:
            self.remaining = self.wait(statement.number - 1)
        self.remaining -= 1

    def failed(self, statement: Statement) -> None:
        if met_a_lock(statement):
            self.remaining = 0


def met_a_lock(statement: Statement) -> bool:
    return "is locked" in (statement.error or "")
