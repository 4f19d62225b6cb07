"""What to run, and what makes a run fail. A suite file gives one policy, and watch has another."""

from collections.abc import Callable, Collection, Sequence
from types import MappingProxyType
from typing import NamedTuple

from effectgate.model.case import Case, Json, Literals
from effectgate.model.faults import KINDS, Kind
from effectgate.model.outcome import Outcome
from effectgate.model.trial import TrialName
from effectgate.model.verdicts import VERDICT_GATES, Gate, Verdict

DEFAULT_FAULTS = tuple(kind for kind in KINDS if not kind.key)
NO_REASON = "no reason was given"


class Extent(NamedTuple):  # the tables that tell one finding from another with the same verdict
    kept: frozenset[str] = frozenset()  # they differ from the start; or the calls and files that escaped
    missing: frozenset[str] = frozenset()  # they differ from the state that a clean run leaves


class Known(NamedTuple):
    """An entry that accepts a finding. In watch's known file, it may accept a cause of doubt instead."""

    case: str  # under watch: an endpoint
    verdict: Verdict | None
    reason: str
    gate: Gate = Gate.FAULTS
    extent: Extent | None = None
    claims_success: bool = False
    function: str | None = None  # that commits
    cause: str | None = None

    def as_written(self, name: str) -> Json:
        """The entry without its reason. `name` is its first key: "case" or "endpoint"."""
        verdict = self.verdict
        keys: Json = {name: self.case, "verdict": verdict and str(verdict), "cause": self.cause}
        keys |= {"function": self.function}
        keys |= {key: sorted(tables) for key, tables in zip(Extent._fields, self.extent or ())}
        keys |= {"claims": "success" if self.claims_success else None}
        keys |= {"gate": str(self.gate) if verdict and self.gate is not VERDICT_GATES[verdict] else None}
        return {key: value for key, value in keys.items() if value is not None}


class Policy(NamedTuple):
    gate: Gate = Gate.FAULTS  # the last one to run
    faults: Sequence[Kind] = DEFAULT_FAULTS
    left_out: Sequence[str] = ()  # the columns of those faults that --faults does not name
    selected: Collection[str] | None = None  # the ids of the cases to check; None for all
    only: TrialName | None = None  # replay just this trial
    already_swept: Collection[object] = ()  # no fault is aimed at a statement with one of these routes
    only_counts: Callable[[Verdict, Outcome], bool] = lambda verdict, outcome: False  # so it is no finding
    excuses_first_use: bool = False  # a call that fails may keep new, empty tables
    blames_each_commit: bool = False  # each early commit gets findings of its own
    ignore: Sequence[str] = ()  # tables, columns and files
    volatile: Sequence[str] = ()  # columns
    known: Sequence[Known] = ()
    accepts_all: bool = False  # as with --accept
    start: Literals = MappingProxyType({})  # the rows that the setup must give
    success: Json = None  # the suite's "success", as it is written there

    @property
    def is_retried(self) -> bool:
        """Whether the caller repeats a request until it hears of success."""
        return any(kind.loses_the_reply for kind in self.faults)

    @property
    def faults_to_run(self) -> list[Kind]:
        return [kind for kind in self.faults if kind.column not in self.left_out]

    def selects(self, case: Case) -> bool:
        return self.selected is None or case.id in self.selected
