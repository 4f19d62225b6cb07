"""The hooks through which a fault or a race disturbs a call, as its statements run."""

import time
from collections.abc import Callable, Set
from typing import NamedTuple

from effectgate.worker.sql.log import Draft


class Failure(NamedTuple):  # what the code is told when the authorizer denies a statement
    message: str
    code: int
    name: str
    rolls_back: bool = False
    sql: str = ""  # from the clean run, since a denied statement is never traced


class Hooks:
    """These hooks do nothing, which gives a clean run. Subclasses override some of them."""

    fired = False
    skips_busy_timeout = False
    methods_running = 0

    def denial(self, number: int, authorizations: int, ends_transaction: bool) -> Failure | None:
        """SQLite is compiling what will be statement `number`."""
        return None

    def starting(self, statement: Draft) -> None:
        """The statement is about to run."""

    def asking(self, number: int) -> None:
        """The code asks for this statement, and can be interrupted. It gets what this hook raises."""

    def calling_out(self, call: Draft) -> None:
        """An outside call has been recorded. The user's code gets what this hook raises."""

    def failed(self, statement: Draft) -> None:
        """The statement has raised an OperationalError."""

    def in_sqlite(self, change: int) -> None:
        """With 1, a method of the driver is about to run or go on. With -1, the user's code is."""
        self.methods_running += change

    def moving_on(self) -> None:
        """The code asks sqlite3 for something new."""

    def lift(self) -> None:
        """The call is over."""


class Pauses(Hooks):
    """Sleeps before each statement, and waits for the main process before those that are `stops`."""

    def __init__(self, seconds: float, stops: Set[int], wait: Callable[[int], int]) -> None:
        self.seconds, self.stops, self.wait = seconds, stops, wait

    def starting(self, statement: Draft) -> None:
        if self.seconds:
            time.sleep(self.seconds)
        if statement.number in self.stops:
            self.wait(statement.number - 1)


class Turns(Hooks):
    """One caller of a race. `wait` hands the turn back, and returns the next one's length."""

    skips_busy_timeout = True

    def __init__(self, length: int, wait: Callable[[int], int]) -> None:
        self.remaining, self.wait = length, wait

    def starting(self, statement: Draft) -> None:
        if self.remaining <= 0:
            self.remaining = self.wait(statement.number - 1)
        self.remaining -= 1

    def failed(self, statement: Draft) -> None:
        if "is locked" in (statement.error or ""):
            self.remaining, statement.under_fault = 0, True
