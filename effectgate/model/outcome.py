"""How a call ended, as its worker reports it: the reply, the statements, and what was left open."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from effectgate.model import case, state, verdicts
from effectgate.model.statement import Place, Statement

TYPE, REPR = "<type>", "<repr>"  # the keys of an object that JSON can't hold
HTTP, EXIT = "HTTP response", "exit"  # the types of two replies that are read specially


def same(one: case.Json, other: case.Json) -> bool:
    """Equality in which 1, 1.0 and true all differ."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


class Reading(NamedTuple):
    value: case.Json = None
    claims_success: bool | None = None  # None unless the suite, a status or an exit code says


def is_http(value: case.Json) -> bool:
    """Whether a reply was read as an HTTP response."""
    return isinstance(value, dict) and value.get(TYPE) == HTTP


def is_exit(value: case.Json) -> bool:
    return isinstance(value, dict) and value.get(TYPE) == EXIT


class Ending(verdicts.Word):
    RETURNED = "returned"
    RAISED = "raised"
    KILLED = "killed"
    DIED = "died"
    TIMED_OUT = "timed out"
    STOPPED = "was stopped"  # under watch: by a guard, or because a database could not be copied


ANSWERS = (Ending.RETURNED, Ending.RAISED)


class Raised(NamedTuple):
    names: tuple[str, ...]  # its class first, then every other name that `raises` may use
    text: str
    place: Place


class Observation(NamedTuple):  # what the function's own connection showed after the call
    settings: Mapping[str, case.Json]
    in_transaction: bool
    rows: Mapping[str, state.Listing]


class CallSummary(NamedTuple):
    """What watch sees of a call without disturbing it. A trial's must match the real call's."""

    ending: str  # such as "HTTP 201"; empty if it raised
    tables: frozenset[str]  # that it tried to write to
    endpoint: str = ""
    exception: str = ""  # the name of what it raised; in a trial also of what its server answered with a 500
    server_driver: str = ""  # of the real call: a driver such as psycopg, if the tests have connected with it
    log: str = ""  # in a trial: the table that a logging handler wrote to, which is left out of the state
    used_a_socket: bool = False  # in a trial: one that was open before the call
    is_unfinished: bool = False  # in a trial: it left writes for someone else to commit


class Outcome(NamedTuple):
    ended: Ending
    reply: case.Json = None
    raised: Raised | None = None  # also beside a return: sys.exit(0), or an error that a server caught
    reading: Reading = Reading()
    statements: tuple[Statement, ...] = ()
    statement_count: int = 0
    fault_fired: bool = False
    drew_from_a_seed: bool = False  # it used `random`, which starts from the same state in each trial
    file_changes: Mapping[str, Statement] = {}  # the last change to each existing file or folder
    inner_rows: int = 0  # statements in the middle of an executemany, at which no fault is aimed
    other_driver: str | None = None  # a driver such as APSW, if it opened a database of the state
    left_open: bool = False
    opened_by: Statement | None = None
    dropped_a_transaction: bool = False  # its writes were undone only because the connection was collected
    observation: Observation | None = None
    still_running: tuple[str, ...] = ()  # threads and tasks, if the call lingered
    late_statements: tuple[Statement, ...] = ()  # what those threads and tasks ran after the reply
    traceback: str = ""  # this and the next only if the call is explained
    printed: str = ""
    exit_status: int | None = None  # if it died
    timeout: float = 0  # if it timed out
    summary: CallSummary | None = None

    @property
    def by_number(self) -> Mapping[int, Statement]:
        """The statements that were recorded. A long executemany leaves gaps."""
        return {statement.number: statement for statement in self.statements}

    @property
    def outside_calls(self) -> list[Statement]:
        """The outside calls that were made. A call that a fault failed is left out."""
        return [statement for statement in self.statements if statement.outside and not statement.error]

    @property
    def sql_count(self) -> int:
        """`statement_count` includes the outside calls, since they are numbered too."""
        return self.statement_count - sum(bool(statement.outside) for statement in self.statements)

    @property
    def targets(self) -> int:
        """How many statements a sweep aims its faults at."""
        return self.statement_count - self.inner_rows

    @property
    def manner(self) -> tuple[object, ...]:
        """How it ended, leaving out the reply's value and the exception's text."""
        return self.ended, self.raised and self.raised.names, self.reading.claims_success

    @property
    def needs_the_table_of_claims(self) -> bool:
        """Whether it returned, and no `success` key, HTTP status or exit code says what it claims."""
        return self.ended is Ending.RETURNED and self.reading.claims_success is None


class Remarks(NamedTuple):
    """Notes and secrets for any report or error. Workers send theirs, and the run collects them in one."""

    notes: set[str]
    secrets: set[str]
    columns: dict[str, Sequence[str]]  # of each table of the start

    @classmethod
    def of(cls, notes: Iterable[str] = (), secrets: Iterable[str] = ()) -> "Remarks":
        return cls(set(notes), set(secrets), {})
