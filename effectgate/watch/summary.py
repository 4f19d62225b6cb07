"""Judge the calls of watched tests. The one question is whether each is all-or-nothing."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence

from effectgate.judge import faults
from effectgate.judge.baseline import Baseline
from effectgate.judge.blame import commits_to_blame
from effectgate.judge.claims import Claim
from effectgate.model.finding import WORST, CallCounts, Doubt, Finding, Judgement, Result
from effectgate.model.history import Attempt, History
from effectgate.model.state import SCHEMA_TABLE, Part, PartKind
from effectgate.model.statement import Statement
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Cause, Gate, Verdict
from effectgate.suite.reader import Suite
from effectgate.watch.calls import WatchedCall
from effectgate.watch.protocol import RunningTest

FIRST_USE = "first-use"
MAY_BE_REPEATED = re.compile(r"(?i)\bIF\s+NOT\s+EXISTS\b")


def judge(history: History, baseline: Baseline, suite: Suite) -> Judgement:
    def stack_of(signature: faults.Signature, attempt: Attempt) -> Hashable:
        committed = commits_to_blame(attempt.trial.outcome.statements, attempt.trial.state)
        is_first_use = _is_first_use(attempt.trial.state.changes, signature.claim, history.clean)
        return is_first_use, _stack(signature.verdict, committed, history.clean)

    judgement = faults.judge(history, baseline, suite, stack_of)
    judgement = judgement._replace(
        findings=list(map(_with_one_commit, judgement.findings)),
        doubts=list(map(without_the_suite, judgement.doubts)),
        notes=[
            faults.OUTER_ROWS_ONLY if faults.OUTER_ROWS_ONLY in note else note for note in judgement.notes
        ],
        grid=(),
    )
    return Judgement(Gate.FAULTS, trials=2).then(judgement)  # the clean runs before the gate's own


def _stack(verdict: Verdict, committed: Sequence[Statement], clean: Trial) -> Hashable:
    """The last commit of a torn trial made its state. A kill after each earlier one shows those."""
    commits = committed[-1:] or commits_to_blame(clean.outcome.statements, clean.state)[:1]
    return verdict, *((c.place.lines, c.place.application, c.place.innermost or c.commits) for c in commits)


def _is_first_use(kept: Collection[Part], claim: Claim, clean: Trial) -> bool:
    """Only tables were made, in a way that the next call takes in its stride, and no success was claimed."""
    made = [s for s in clean.outcome.statements if SCHEMA_TABLE in s.writes]
    is_schema = {part.kind for part in kept} == {PartKind.SCHEMA}
    return is_schema and not claim and all(MAY_BE_REPEATED.search(statement.sql) for statement in made)


def _unjudged_as(finding: Finding, clean: Trial) -> str | None:
    """The word under which it is only counted, if it is."""
    if finding.verdict not in WORST:
        return str(finding.verdict)
    kept = finding.evidence.kept if finding.evidence and finding.verdict is Verdict.TORN else ()
    return FIRST_USE if _is_first_use(kept, finding.claims_success, clean) else None


def _unjudged_in(result: Result) -> set[str]:
    words = {_unjudged_as(finding, result.clean) for finding in result.judgement.findings}
    words |= {str(doubt.cause) for doubt in result.judgement.doubts if doubt.cause is Cause.UNCLEAR}
    if not result.case.positive and result.clean.state.changes:  # it may be meant, as for a failed login
        words.add(str(Verdict.APPLIED))
    return set(filter(None, words))


def _with_one_commit(finding: Finding) -> Finding:
    left = finding.evidence and finding.evidence._replace(committed=finding.evidence.committed[-1:])
    return finding._replace(evidence=left, hint=None)


def without_the_suite(doubt: Doubt) -> Doubt:
    """The gate's remedies name the keys of a suite, and here there is none."""
    problem, _, remedy = doubt.reason.partition("; ")
    if '"' in remedy or "--gate" in remedy:
        remedy = "leave its table out with --ignore, or check this call with a suite"
    return doubt._replace(
        reason=f"{problem}; {remedy}" if remedy else problem, cause=doubt.cause or Cause.OTHER
    )


def results_of(visits: Sequence[WatchedCall]) -> tuple[list[tuple[RunningTest, Result]], CallCounts]:
    """Each stack is reported once, with the first call that shows it. That finding names the others."""
    results = [(visit.test, visit.result) for visit in visits if visit.result]
    callers: dict[Hashable, list[str]] = {}
    unjudged, causes = Counter[str](), Counter[str]()

    def stack_of(finding: Finding, result: Result) -> Hashable:
        return _stack(finding.verdict, finding.evidence.committed if finding.evidence else (), result.clean)

    shown = []
    for test, result in results:
        findings = [
            finding for finding in result.judgement.findings if not _unjudged_as(finding, result.clean)
        ]
        doubts = [doubt for doubt in result.judgement.doubts if doubt.cause is not Cause.UNCLEAR]
        unjudged.update(_unjudged_in(result))
        causes.update({str(doubt.cause) for doubt in doubts})
        new = [finding for finding in findings if stack_of(finding, result) not in callers]
        for finding in findings:
            callers.setdefault(stack_of(finding, result), []).append(result.case.id)
        if new or doubts or not findings:
            shown.append(
                (test, result._replace(judgement=result.judgement._replace(findings=new, doubts=doubts)))
            )

    def with_the_others(result: Result) -> Result:
        findings = [f._replace(also=callers[stack_of(f, result)][1:]) for f in result.judgement.findings]
        return result._replace(judgement=result.judgement._replace(findings=findings))

    calls = CallCounts(
        calls=len(visits),
        swept=sum(visit.is_swept for visit in visits),
        repeats=sum(visit.pattern is not None and not visit.result for visit in visits),
        wrote_nothing=sum(visit.pattern is None and not visit.result for visit in visits),
        trials=sum(result.judgement.trials for _, result in results),
        unjudged=dict(sorted(unjudged.items())),
        causes=dict(sorted(causes.items())),
    )
    return [(test, with_the_others(result)) for test, result in shown], calls
