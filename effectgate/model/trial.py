"""A trial is one run of a call. Here are its name, the state that it starts from, and what it gave."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from effectgate.model.faults import Kind
from effectgate.model.outcome import Outcome
from effectgate.model.state import Listing, Part, State, Table
from effectgate.model.words import Clock

CALLERS = "AB"


class Schedule(NamedTuple):
    first: int
    preemptions: tuple[int, ...] = ()  # the turn passes after this many statements of both callers

    def __str__(self) -> str:
        return ".".join([CALLERS[self.first], *map(str, self.preemptions)])


class Clean(NamedTuple):
    case: str

    def __str__(self) -> str:
        return f"{_escaped(self.case)}/clean"


class Faulted(NamedTuple):
    case: str
    kind: Kind
    held: bool
    statement: int

    def __str__(self) -> str:
        return f"{_escaped(self.case)}/{self.kind.spelled(self.held)}/{self.statement}"


class Raced(NamedTuple):
    case: str
    partner: str
    schedule: Schedule

    def __str__(self) -> str:
        return f"{_escaped(self.case)}/race/{_escaped(self.partner)}/{self.schedule}"


TrialName = Clean | Faulted | Raced


def _escaped(case: str) -> str:
    """Percent-encode a case's id, so that the trial's name can be printed, pasted and split again."""
    safe = {c for c in case if c.isprintable()} - set("%/")
    return "".join(c if c in safe else quote(c, "", errors="surrogatepass") for c in case)


class Start(NamedTuple):
    """What the setup and the import left. Every trial begins here."""

    folder: str
    import_source: str  # what the folder must hold before an import, so that it holds the start afterwards
    imports_once: bool  # calls are forked from a worker that has imported the code
    tables: Mapping[Part, Table]
    rows: Mapping[str, Listing]  # of the tables that the suite's "start" lists
    words: frozenset[str] = frozenset()  # that the first rows of each table hold
    restarts: bool = False  # the import looks at the database, so a repeated request needs one of its own

    @property
    def changes_with_each_import(self) -> bool:
        return not self.imports_once and self.import_source != self.folder


class Trial(NamedTuple):
    outcome: Outcome
    state: State
    reopened: Mapping[str, Listing]  # the tables that the call asked to observe
    slot: int = 0
    clock: Clock = Clock()  # when it was over
    resend: "Trial | None" = None  # the same request again, on what this one left
    left_out: frozenset[Part] = frozenset()  # in a resend: tables that "before" changed both times
    on_the_way: Mapping[int, State] = {}  # in a clean run: what a kill at each statement would have left

    @property
    def final_state(self) -> State:
        """The state after the resend, if there was one, without the tables that it leaves out."""
        return self.resend.state.without(self.resend.left_out) if self.resend else self.state

    @property
    def outline(self) -> object:
        """How it ended, and how many rows it changed. The rows themselves may hold times and tokens."""
        changes = self.state.changes
        return self.outcome.ended, {part: (c.removed.total, c.added.total) for part, c in changes.items()}
