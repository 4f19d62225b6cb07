"""The values that pass between the kit's modules and processes.

Every other kit module steps out of sys.modules before user code is imported. Pickle must still
find these classes by name, so this module alone has a name that no user's module will have.
"""

import os
import re
from typing import Any, NamedTuple

PACKAGE = os.path.dirname(os.path.realpath(__file__))
KIT = os.path.dirname(PACKAGE)
GATES = ("response", "effects", "faults", "races")
MAX_LISTED_ROWS = 1000
MAX_RECORDED_STATEMENTS = 10_000
# In a state, what is not a table of the user's goes by one of these names.
SCHEMA = "sqlite_master"
USER_VERSION = "(user_version)"
INDEX_SUFFIX = " (index)"  # after the name of a full-text table, for its words

Json = Any
# A row is its JSON text, because 1 == 1.0 in Python and "[1]" != "[1.0]".
Row = str

_FIRST_WORD = re.compile(r"(?:[\s;]+|--[^\n]*|/\*.*?\*/)*(\w*)", re.DOTALL)


class CannotRun(Exception):
    """Ends the run with exit 2. The text is one line, with the cause and the remedy."""


class Function(NamedTuple):
    source: str  # an absolute path that ends in .py, or a module's name
    name: str
    label: str  # as the user wrote it


class Settings(NamedTuple):
    isolation_level: str | None
    pragmas: dict[str, str]


class Program(NamedTuple):
    """What a process needs in order to call the user's function."""

    function: Function
    receives: str
    connection: Function | Settings
    database: str
    allow: frozenset[str]
    folders: tuple[str, ...]  # the suite's and the working directory


class Script(NamedTuple):
    statements: list[tuple[str, str]]  # where it stands, and its SQL


class Fault(NamedTuple):
    kind: str
    number: int
    held: bool = False
    authorizations: int = 0  # for an error: which call of the authorizer to refuse


class Call(NamedTuple):
    arguments: dict[str, Json]
    fault: Fault | None = None
    takes_turns: bool = False
    observed_tables: tuple[str, ...] | None = None  # given: record what the connection sees


class Listing(NamedTuple):
    total: int
    rows: tuple[Row, ...]  # the first ones, if there are many


class Statement:
    """One statement that SQLite ran. The probe fills it in as it learns more."""

    authorizations = 0  # calls of the authorizer that led up to it; 0 if no error can be aimed
    writes: frozenset[str] = frozenset()  # tables that it may write to
    commits: frozenset[str] = frozenset()  # tables whose changes it made durable
    error: str | None = None
    under_fault = False
    rows: dict[str, Listing] | None = None  # as its connection saw them after the error

    def __init__(self, number: int, sql: str, lines: tuple[str, ...], in_transaction: bool) -> None:
        self.number = number
        self.sql = sql
        self.lines = lines  # the user's own file:line, innermost first
        self.in_transaction = in_transaction


class Raised(NamedTuple):
    names: tuple[str, ...]  # its class first, then every other name that `raises` may use
    text: str
    line: str | None


class Observation(NamedTuple):
    """What the connection that the function received had to say."""

    settings: dict[str, Json]
    in_transaction: bool
    rows: dict[str, Listing]


class Outcome(NamedTuple):
    ended: str  # returned, raised, killed, died or timed out
    reply: Json = None
    raised: Raised | None = None
    statements: tuple[Statement, ...] = ()
    statement_count: int = 0
    fault_came_due: bool = False
    left_open: bool = False
    opened_by: Statement | None = None
    observation: Observation | None = None
    exit_status: int | None = None


class Table(NamedTuple):
    columns: tuple[str, ...]
    primary_key: tuple[int, ...]
    masked: tuple[int, ...]
    ordinary: bool  # written by name: neither virtual nor made up for the comparison


class Change(NamedTuple):
    table: Table
    removed: Listing
    added: Listing
    digest: int  # of all the rows, listed or not


class State(NamedTuple):
    """The databases of a folder, as a difference from the start."""

    changes: dict[str, Change]
    tables: dict[str, Table]  # of the files that differ
    damage: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> frozenset[tuple[str, int]]:
        """Equal for equal states, and empty for the start."""
        return frozenset((name, change.digest) for name, change in self.changes.items())


class Trial(NamedTuple):
    outcome: Outcome
    state: State
    reopened: dict[str, Listing]  # the tables that the call asked to observe
    bench: int


def kit_fault(error: Exception) -> str:
    return f"a fault in effectgate itself: {type(error).__name__}: {error}"


def is_installed() -> bool:
    """Whether the kit is the folder that pip puts beside effectgate.py."""
    beside = os.path.join(os.path.dirname(KIT), "effectgate.py")
    return os.path.isfile(beside) and not os.path.exists(os.path.join(KIT, "pyproject.toml"))


def verb(sql: str) -> str:
    """The first keyword, or nothing if the text is all comment."""
    found = _FIRST_WORD.match(sql)
    return found[1].upper() if found else ""
