"""What the main process and a worker say to each other."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from effectgate.state.values import Listing
from effectgate.suite.values import Function, Json, Program, Script
from effectgate.verdicts import Cause, Word
from effectgate.worker.faults import Fault
from effectgate.worker.reading import Reading
from effectgate.worker.statements import Place, Statement

# A worker's messages come after this line. Before it, a sitecustomize or a .pth file may have printed.
BEGINNING = b"effectgate worker\n"


class Greeting(NamedTuple):
    program: Program
    folder: str
    temporary: str
    forks: bool
    is_supervised: bool = False  # the main process can answer its system calls


class Import(NamedTuple):
    """Import the code, and answer with Waiting."""

    libraries: tuple[str, ...] = ()  # to import as well


class Call(NamedTuple):
    arguments: Mapping[str, Json]
    fault: Fault | None = None
    takes_turns: bool = False
    waits: bool = False  # for Go, once it is ready
    observed_tables: tuple[str, ...] | None = None  # given: record what the connection sees
    pause: float = 0  # seconds before each statement
    lingers: float = 0  # seconds to wait for what is still running after the reply
    is_explained: bool = False  # keep its traceback, its whole stacks and what it prints
    lifts_no_guard: bool = False  # whatever the suite allows
    explores: bool = False  # under watch: it may ask for a copy of each database that it opens


class Go(NamedTuple):
    """To a call that waits: run this many statements, if it takes turns, or else to the end."""

    statements: int = 0


class Leave(NamedTuple):
    """To a call that waits: end without making it."""


Order = Script | Function | Import | Call | Go | Leave  # the first two are setups


class Waiting(NamedTuple):
    statements_run: int = 0  # by a caller in a race
    can_fork: bool = False  # after an import: a fork is as good as a new process
    has_opened_a_database: bool = False  # after an import
    database: str = ""  # the path of one that a call which explores needs


class Refusal(NamedTuple):
    reason: str
    traceback: str
    cause: Cause


class DeniedAt(NamedTuple):
    """The supervisor has denied a system call, and the worker ends."""

    place: Place


class Remarks(NamedTuple):
    """What any report or error needs to know. A worker sends some, and the run gathers them all in one."""

    notes: set[str]
    secrets: set[str]
    columns: dict[str, Sequence[str]]  # of each table of the start

    @classmethod
    def of(cls, notes: Iterable[str] = (), secrets: Iterable[str] = ()) -> "Remarks":
        return cls(set(notes), set(secrets), {})


class Exited(NamedTuple):
    status: int | None


class Ending(Word):
    RETURNED = "returned"
    RAISED = "raised"
    KILLED = "killed"
    DIED = "died"
    TIMED_OUT = "timed out"
    STOPPED = "was stopped"  # under watch, by a guard or for want of a copy


ANSWERS = (Ending.RETURNED, Ending.RAISED)


class Raised(NamedTuple):
    names: tuple[str, ...]  # its class first, then every other name that `raises` may use
    text: str
    place: Place


class Observation(NamedTuple):
    """What the connection that the function received had to say."""

    settings: Mapping[str, Json]
    in_transaction: bool
    rows: Mapping[str, Listing]


class Sighting(NamedTuple):
    """What watch can tell of a call without disturbing it, and so of the real one too."""

    ending: str
    tables: frozenset[str]  # that it tried to write to
    is_unfinished: bool = False  # in a trial: it left writes for someone else to commit


class Outcome(NamedTuple):
    ended: Ending
    reply: Json = None
    raised: Raised | None = None  # also for sys.exit(0), which ends as a return
    reading: Reading = Reading()
    statements: tuple[Statement, ...] = ()
    statement_count: int = 0
    fault_fired: bool = False
    file_changes: Mapping[str, Statement] = {}  # the last one to each file or folder that was there
    inner_rows: int = 0  # how many of the statements are such
    unwatched_driver: str | None = None  # if one has opened a database of the state
    left_open: bool = False
    opened_by: Statement | None = None
    dropped_a_transaction: bool = False  # its writes were undone only because the connection was collected
    observation: Observation | None = None
    still_running: tuple[str, ...] = ()  # threads and tasks, if the call lingered
    late_statements: tuple[Statement, ...] = ()  # theirs, after the reply
    libraries: tuple[str, ...] = ()  # that it imported; this and the next two only if the call is explained
    traceback: str = ""
    printed: str = ""
    exit_status: int | None = None  # if it died
    timeout: float = 0  # if it timed out
    sighting: Sighting | None = None

    @property
    def by_number(self) -> Mapping[int, Statement]:
        """A long executemany leaves gaps."""
        return {statement.number: statement for statement in self.statements}

    @property
    def outside_calls(self) -> list[Statement]:
        """One that was failed counts as not made."""
        return [statement for statement in self.statements if statement.outside and not statement.error]

    @property
    def sql_count(self) -> int:
        """`statement_count` includes the outside calls, since they are numbered too."""
        return self.statement_count - sum(bool(statement.outside) for statement in self.statements)

    @property
    def manner(self) -> tuple[object, ...]:
        """How it ended, leaving out the reply's value and the exception's text."""
        return self.ended, self.raised and self.raised.names, self.reading.claims_success

    @property
    def needs_the_table_of_claims(self) -> bool:
        """It returned, and neither the suite, a status nor an exit code says what that claims."""
        return self.ended is Ending.RETURNED and self.reading.claims_success is None


Message = Waiting | Refusal | DeniedAt | Exited | Outcome
