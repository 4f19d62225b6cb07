"""A step of a call: a statement that SQLite ran, an outside call, or a change to a file."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from effectgate.model.state import Listing

FIRST_WORD = re.compile(r"(?:[\s;]+|--[^\n]*|/\*.*?\*/)*(\w*)", re.DOTALL)
ANY_TABLE = "?"
MAX_LINES = 4  # of a place
ENDINGS = ("COMMIT", "END", "RELEASE", "ROLLBACK")


class Frame(NamedTuple):  # one run of a function, at one of its lines
    number: int  # equal for two statements only if the same run of the function made both
    function: str
    line: str

    @property
    def definition(self) -> tuple[str, str]:
        return self.line.rpartition(":")[0], self.function


class Place(NamedTuple):  # where something happened, as file:line
    lines: tuple[str, ...] = ()  # the user's own, innermost first
    application: tuple[str, ...] = ()  # the lines of an installed application that the user's code called
    stack: tuple[str, ...] = ()  # every frame, if the call was asked for that
    function: str = ""  # the function that holds the innermost line, as file:name
    frames: tuple[Frame, ...] = ()  # in a first trial under watch: those of `lines`, or else of `application`

    @property
    def route(self) -> tuple[tuple[str, ...], ...]:
        """Equal for two places that were reached through the same lines."""
        return self.lines, self.application

    @property
    def innermost(self) -> str:
        return next(iter(self.application or self.lines), "")

    def shown(self, depth: int = 1) -> str:
        """The innermost `depth` lines of the application, and of the user's code."""
        return " < ".join((*self.application[:depth], *self.lines[:depth]))


class Statement(NamedTuple):
    number: int  # 0 for a change to a file, since trials are named by these numbers
    sql: str  # or what a report shows for another step
    place: Place = Place()
    in_transaction: bool = False
    authorizations: int = 0  # how often the authorizer was asked before it ran; 0 if it can't be denied
    touches_database: bool = True  # if not, it has no real way to fail
    on_disk: bool = True  # its connection has a file of the trial's folder open
    has_the_write_lock: bool = False  # as it starts, its connection holds the only database's write lock
    reads: frozenset[str] = frozenset()  # tables
    writes: frozenset[str] = frozenset()  # tables that it may write to
    has_changed_rows: bool = False  # whether or not they were committed
    writes_late: bool = False  # it may go on to write or commit after `execute` returns, as with RETURNING
    commits: frozenset[str] = frozenset()  # tables whose changes it made durable
    is_inner_row: bool = False  # a row of an executemany in a transaction, other than the two at each end
    is_last: bool = False
    can_fork: bool = False  # just before it the call is outside the driver, with one thread and no event loop
    can_be_interrupted: bool = False  # Ctrl-C can arrive just before it; known only with "interrupts"
    error: str | None = None
    under_fault: bool = False  # a fault was in force, or in a race it met the other caller's lock
    rows: Mapping[str, Listing] | None = None  # as its connection saw them after the error
    position: float = 0  # its order in its own trial; `number` may be changed to the clean run's
    outside: str | None = None  # the name of the outside call that this is
    wording: int = 0  # a hash of that call's arguments, which may be secret
    file: str | None = None  # the path of the file that this step has lost


def verb(sql: str) -> str:
    """The first keyword, or nothing if the text is all comment."""
    found = FIRST_WORD.match(sql)
    return found[1].upper() if found else ""
