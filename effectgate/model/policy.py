"""What to run, and what makes a run fail. A suite file gives one policy, and watch has another."""

from collections.abc import Collection, Sequence
from types import MappingProxyType
from typing import NamedTuple

from effectgate.model.case import Case, Json, Literals
from effectgate.model.faults import KINDS, Kind
from effectgate.model.trial import TrialName
from effectgate.model.verdicts import Gate, Verdict

DEFAULT_FAULTS = tuple(kind for kind in KINDS if not kind.key)


class Extent(NamedTuple):
    """The tables that tell one finding from another with the same verdict."""

    kept: frozenset[str] = frozenset()  # they differ from the start; or the calls and files that escaped
    missing: frozenset[str] = frozenset()  # they differ from the state that a clean run leaves


class Known(NamedTuple):
    case: str
    verdict: Verdict
    reason: str
    gate: Gate
    extent: Extent | None = None
    claims_success: bool = False


class Policy(NamedTuple):
    gate: Gate = Gate.FAULTS  # the last one to run
    faults: Sequence[Kind] = DEFAULT_FAULTS
    selected: Collection[str] | None = None  # the ids of the cases to check; None for all
    only: TrialName | None = None  # replay just this trial
    failing: Collection[Verdict] = tuple(Verdict)  # other verdicts are only counted
    counts_first_use: bool = False  # a tear that keeps only CREATE ... IF NOT EXISTS is only counted
    counts_unclear: bool = False  # an unclear reply is only counted, and not inconclusive
    blames_each_commit: bool = False  # one finding for each early commit, not for each set of tables
    ignore: Sequence[str] = ()  # tables and files
    volatile: Sequence[str] = ()  # columns
    known: Sequence[Known] = ()
    start: Literals = MappingProxyType({})  # the rows that the setup must give
    success: Json = None  # the suite's "success", as it is written there

    @property
    def is_retried(self) -> bool:
        """Whether the caller repeats a request until it hears of success."""
        return any(kind.loses_the_reply for kind in self.faults)

    def selects(self, case: Case) -> bool:
        return self.selected is None or case.id in self.selected
