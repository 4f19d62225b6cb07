"""A suite as values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from effectgate.state.values import Row
from effectgate.verdicts import Gate, Verdict

Json = Any  # for what only the user knows the shape of: requests and replies
Literals = Mapping[str, tuple[Row, ...]]  # all the rows of each table that is listed
ANY_REPLY = object()


class Function(NamedTuple):
    source: str  # an absolute path that ends in .py, or a module's name
    name: str
    label: str  # as the user wrote it


class Settings(NamedTuple):
    isolation_level: str | None
    pragmas: Mapping[str, str]


class Program(NamedTuple):
    """What a process needs in order to call the user's function."""

    function: Function
    receives: str  # "prepared" for the result of `before`
    connection: Function | Settings
    database: str
    allow: frozenset[str]
    folders: tuple[str, ...]  # the suite's and the working directory
    success: Function | Mapping[str, Json] | None
    before: Function | None = None
    outside: Mapping[str, Json] = {}  # by dotted name: what its stand-in returns
    interrupts: bool = False
    retried: bool = False
    is_watching: bool = False  # the call is a test's, and there is no suite to change


class Script(NamedTuple):
    statements: tuple[tuple[str, str], ...]  # where it stands, and its SQL


class ExistingDatabase(NamedTuple):
    path: str


class ExistingFolder(NamedTuple):
    path: str


Setup = Script | Function | ExistingDatabase | ExistingFolder


class Case(NamedTuple):
    id: str
    positive: bool
    request: Mapping[str, Json]
    seam: Mapping[str, Json]
    response: Json  # or ANY_REPLY
    raises: str | None
    state: Literals | None

    @property
    def kind(self) -> str:
        return "positive" if self.positive else "negative"

    @property
    def states_its_reply(self) -> bool:
        return self.response is not ANY_REPLY or self.raises is not None

    @property
    def arguments(self) -> Mapping[str, Json]:
        return {**self.request, **self.seam}


class Extent(NamedTuple):
    """The tables by which one finding is told from another of the same verdict."""

    kept: frozenset[str] = frozenset()  # they differ from the state before the call, or are what escaped
    missing: frozenset[str] = frozenset()  # they differ from the state after it


class Known(NamedTuple):
    case: str
    verdict: Verdict
    reason: str
    gate: Gate
    extent: Extent | None = None
    claims_success: bool = False


class Suite(NamedTuple):
    label: str
    program: Program
    setup: Setup
    start: Literals
    volatile: tuple[str, ...]
    ignore: tuple[str, ...]
    known: tuple[Known, ...]
    cases: tuple[Case, ...]
