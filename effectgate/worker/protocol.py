"""What the main process and a worker say to each other."""

from collections.abc import Mapping
from typing import NamedTuple

from effectgate.model import case, errors, faults, outcome, statement
from effectgate.model.program import Function, Program, Script

# A worker's messages come after this line. Before it, a sitecustomize or a .pth file may have printed.
BEGINNING = b"effectgate worker\n"


class WorkerSettings(NamedTuple):
    program: Program
    folder: str
    temporary: str
    forks: bool
    is_supervised: bool = False  # the main process can answer its system calls


class Import(NamedTuple):
    """Import the code, and answer with Waiting."""


class Call(NamedTuple):
    arguments: Mapping[str, case.Json]
    fault: faults.Fault | None = None
    takes_turns: bool = False
    waits: bool = False  # once it is ready, it waits for Go
    observed_tables: Mapping[str, int] | None = None  # to list after the call, each with a limit on its rows
    pause: float = 0  # seconds before each statement
    stops: frozenset[int] = frozenset()  # it waits for Go before each of these statements
    forks_at: int = 0  # it is a trunk: before this statement it waits for a Fault, or Go to a later one
    unseeded: bool = False  # forget the seed that the user's code or tests gave to `random`
    lingers: float = 0  # seconds to wait for what is still running after the reply
    is_explained: bool = False  # keep its traceback, its whole stacks and what it prints
    explores: bool = False  # under watch: it may copy each database that it opens
    method: str = ""  # under watch: send the request with this HTTP method in place of its own
    is_a_repeat: bool = False  # an earlier call has left its changes in the folder


class Go(NamedTuple):
    """Tells a waiting call to run: in a race this many statements, and in a trunk up to this one."""

    statements: int = 0


class Leave(NamedTuple):
    """Tells a waiting worker to end without making the call."""


Answer = Go | faults.Fault  # to a call that waits
Order = Script | Function | Import | Call | Answer | Leave  # the first two are setups


class Waiting(NamedTuple):
    statements_run: int = 0  # by a call that has stopped
    can_fork: bool = False  # after an import, or of a trunk: a fork is as good as a new process
    has_opened_a_database: bool = False  # after an import
    statements: tuple[statement.Statement, ...] = ()  # that a trunk has run since it last waited


class DeniedAt(NamedTuple):  # the supervisor has denied a system call, and the worker ends
    place: statement.Place


class Exited(NamedTuple):
    status: int | None


Message = Waiting | errors.CannotRun | DeniedAt | Exited | outcome.Outcome
