"""What judging gives, as values. Every report is made from these."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from effectgate.model import errors, history, policy, state
from effectgate.model.case import Case
from effectgate.model.outcome import Outcome
from effectgate.model.statement import Statement
from effectgate.model.trial import Raced, Trial, TrialName
from effectgate.model.verdicts import Gate, Status, Verdict

MEANINGS = {
    Verdict.WRONG_RESPONSE: "a request that must fail claims success",
    Verdict.TORN: "the state is neither the one before the call nor the one after it",
    Verdict.LOST: "the reply claims success, and nothing was kept",
    Verdict.APPLIED: "the reply does not claim success, and everything was kept",
    Verdict.LEFT_OPEN: "a transaction is still open, and that connection's next commit will keep it",
    Verdict.CORRUPT: "the database is damaged",
    Verdict.ESCAPED: "the database is as before the call, and what was done outside it can't be taken back",
    Verdict.REPEATED: "the first call had done the work, and the repeat changed the state again",
    Verdict.RACE: "no serial order of the callers gives this state with these replies",
}
WORST = (Verdict.CORRUPT, Verdict.LOST, Verdict.TORN)
SUCCESS_HINT = 'The claim was read from the reply. If that reading is wrong, set "success" in the suite.'


class Evidence(NamedTuple):
    """One call that went wrong: who committed, what failed, and the state that was left."""

    outcome: Outcome
    committed: Sequence[Statement]  # the earliest first
    failed: Statement | None
    kept: Mapping[state.Part, state.Change]
    missing: Mapping[state.Part, state.Change]
    damage: Sequence[str]
    escaped: Sequence[Statement] = ()  # outside calls and lost files
    neighbours: Sequence[Statement] = ()  # the steps just before and after those
    killed: Statement | None = None
    stopped: Statement | None = None  # by an interrupt
    is_unheard: bool = False  # the reply was lost
    written: Statement | None = None  # under watch, with no fault: the first write that is to blame
    resend: "Evidence | None" = None  # with "retried": the second call. `kept` is what both left.

    @property
    def steps(self) -> list[tuple[str, Statement]]:
        """Each step to show, with its label. If something escaped, they are in the order of events."""
        single = {"opened": self.outcome.opened_by, "failed": self.failed}
        single |= {"killed": self.killed, "stopped": self.stopped}
        steps = [("committed", statement) for statement in self.committed]
        steps += [(label, statement) for label, statement in single.items() if statement]
        if not self.escaped:
            return steps
        shown = [statement for _, statement in steps]
        steps = [*(("escaped", step) for step in self.escaped), *steps]
        steps += [("", step) for step in self.neighbours if step not in shown]
        return sorted(steps, key=lambda labelled: labelled[1].position)


class Overlap(NamedTuple):  # one schedule of two callers
    name: Raced
    play: history.Play
    serial: Sequence[tuple[str, history.Run]] = ()  # each order, such as "AB", and what it gives


class Mismatch(NamedTuple):
    expected: state.Listing
    found: state.Listing | None  # None if there is no such table


class FindingKey(NamedTuple):
    """What a finding is known by. It holds no line number and no value, so it is the same in each run."""

    verdict: Verdict
    extent: policy.Extent
    function: str = ""  # that made the last commit, as file:name


class Finding(NamedTuple):
    gate: Gate
    verdict: Verdict
    trial: TrialName
    message: str
    evidence: Evidence | None = None
    overlap: Overlap | None = None
    faults: Sequence[str] = ()  # for each trial that shows it, its fault's column in the grid
    expected_by: Case | None = None  # if the reply is not the one that this case expects
    tables: Mapping[str, Mismatch] | None = None
    hint: str | None = None
    extent: policy.Extent = policy.Extent()
    claims_success: bool | None = False  # None if that is unclear
    question: errors.Doubt | None = None  # what would make it clear
    known: str | None = None  # the reason why it is accepted
    entry: policy.Known | None = None  # the entry that would accept it, if none does yet
    also: Sequence[str] = ()  # under watch: the other calls that show it

    @property
    def key(self) -> FindingKey:
        committed = self.evidence.committed if self.evidence else ()
        return FindingKey(self.verdict, self.extent, committed[-1].place.function if committed else "")

    @property
    def rank(self) -> tuple[int, int]:
        """Lower is worse. The verdict counts first, then the number of tables that were kept."""
        return (*WORST, self.verdict).index(self.verdict), -len(self.extent.kept)


Mark = Verdict | Status  # a verdict, or else passed or inconclusive


class GridRow(NamedTuple):
    statement: Statement
    marks: Mapping[str, Mark | None]  # by the column of a fault; None where it does not apply


class Replay(NamedTuple):
    name: TrialName
    trial: Trial
    committed: Sequence[Statement]  # those that made its changes durable


class Judgement(NamedTuple):  # what one gate made of one case
    gate: Gate
    trials: int = 0
    findings: Sequence[Finding] = ()
    doubts: Sequence[errors.Doubt] = ()
    notes: Sequence[str] = ()
    grid: Sequence[GridRow] = ()
    replay: Replay | Overlap | None = None
    masked: Sequence[str] = ()  # columns
    dropped_a_transaction: bool = False  # in some trial
    counted: frozenset[str] = frozenset()  # words for what the policy only counts, such as "applied"

    def then(self, later: "Judgement") -> "Judgement":
        """Add a later judgement to this one. Equal doubts are kept only once."""
        doubts: dict[errors.Doubt, errors.Doubt] = {}
        for doubt in (*self.doubts, *later.doubts):
            doubts.setdefault(doubt.at(later.gate, None), doubt)
        findings = sorted((*self.findings, *later.findings), key=lambda finding: finding.rank)
        joined = Judgement(later.gate, self.trials + later.trials, findings, tuple(doubts.values()))
        joined = joined._replace(notes=(*self.notes, *later.notes), masked=(*self.masked, *later.masked))
        joined = joined._replace(grid=later.grid or self.grid, replay=later.replay or self.replay)
        dropped = self.dropped_a_transaction or later.dropped_a_transaction
        return joined._replace(dropped_a_transaction=dropped, counted=self.counted | later.counted)


class Result(NamedTuple):  # one case, as far as it has got
    case: Case
    clean: Trial
    judgement: Judgement

    def then(self, later: Judgement) -> "Result":
        return self._replace(judgement=self.judgement.then(later))

    @property
    def goes_on(self) -> bool:
        return self.status is Status.PASSED and not self.judgement.doubts

    @property
    def has_the_right_reply(self) -> bool:
        """Whether it passed the response gate without any finding, known or new."""
        gates = [finding.gate for finding in self.judgement.findings]
        return Gate.RESPONSE not in gates + [doubt.gate for doubt in self.judgement.doubts]

    @property
    def status(self) -> Status:
        if any(finding.known is None for finding in self.judgement.findings):
            return Status.FAILED
        is_doubtful = any(doubt.known is None for doubt in self.judgement.doubts)
        return Status.INCONCLUSIVE if is_doubtful else Status.PASSED

    @property
    def explanation(self) -> tuple[str, str]:
        """If the clean run stopped the case: the traceback of an unexpected error, and what was printed."""
        if self.goes_on or self.judgement.gate.includes(Gate.FAULTS):
            return "", ""
        outcome, is_unexpected = self.clean.outcome, any(f.expected_by for f in self.judgement.findings)
        return outcome.traceback if is_unexpected else "", outcome.printed


class CallCounts(NamedTuple):  # what became of the calls that watch saw
    calls: int
    swept: int
    repeats: int  # calls that were skipped, since a call like them was swept
    wrote_nothing: int
    trials: int
    unjudged: Mapping[str, int]  # calls with something that is only counted, by its word
    counted: Mapping[str, Sequence[str]]  # the endpoints of those calls
    writers: Sequence[str] = ()  # the project's functions that wrote outside any call, as for --function
    doubt: str | None = None  # about the run as a whole
    error: str | None = None  # such as a command that failed


class Report(NamedTuple):
    implementation: str
    gate: Gate
    results: Sequence[Result]
    masked: Sequence[str]
    ignored: Sequence[str]
    notes: Sequence[str]
    calls: CallCounts | None = None
    known: Sequence[policy.Known] = ()  # under watch: the entries that --accept would write
    left_out: Sequence[str] = ()  # by --faults

    @property
    def trials(self) -> int:
        return self.calls.trials if self.calls else sum(result.judgement.trials for result in self.results)

    @property
    def tests(self) -> dict[str, list[Result]]:
        """The results by the name that JUnit gives them: each case's id, or under watch each endpoint."""
        grouped: dict[str, list[Result]] = {}
        for result in self.results:
            grouped.setdefault(result.case.known_as, []).append(result)
        return grouped

    def cases_that(self, status: Status) -> int:
        return sum(result.status is status for result in self.results)
