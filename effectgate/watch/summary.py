"""Join the results of all the watched calls into one report."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from effectgate.judge import blame, known
from effectgate.model.finding import CallCounts, Finding, Report, Result
from effectgate.model.policy import Known, Policy
from effectgate.model.verdicts import Gate, Verdict
from effectgate.watch.calls import WatchedCall


def report_on(calls: Sequence[WatchedCall], policy: Policy) -> Report:
    every = [known.accept_doubts(call.result, policy) for call in calls if call.result]
    counted = sorted((word, result.case.known_as) for result in every for word in result.judgement.counted)
    unjudged = dict(Counter(word for word, _ in counted))
    endpoints = {word: sorted({endpoint for its, endpoint in counted if its == word}) for word in unjudged}
    trials, skipped = [result.judgement.trials for result in every], [c for c in calls if not c.result]
    repeats, swept = sum(call.pattern is not None for call in skipped), sum(count > 1 for count in trials)
    counts = CallCounts(len(calls), swept, repeats, len(skipped) - repeats, sum(trials), unjudged, endpoints)
    masked = sorted({column for result in every for column in result.judgement.masked})
    notes = list(dict.fromkeys(note for result in every for note in result.judgement.notes))
    used = {entry for result in every for entry in known.entries_in(result, policy)}
    unused = [entry for entry in policy.known if entry not in used]
    gone = [entry for entry in unused if _was_judged(entry, calls, policy)]
    entries = [*used, *(entry for entry in unused if entry not in gone)]
    notes += _notes_on(gone, len(unused) - len(gone), policy)
    report = Report("watch", policy.gate, list(_each_once(every)), masked, policy.ignore, notes)
    return report._replace(calls=counts, known=entries, left_out=policy.left_out)


def _was_judged(entry: Known, calls: Sequence[WatchedCall], policy: Policy) -> bool:
    """Whether this run would have matched the entry. A part of the tests may show an endpoint in part."""
    its_calls = [call for call in calls if call.case.known_as == entry.case]
    judgements = [call.result.judgement for call in its_calls if call.result]
    if any(judgement.doubts for judgement in judgements):
        return False
    if entry.verdict is Verdict.WRONG_STATE:  # a rejection that is mended writes nothing, and gets no result
        return any(not call.case.was_accepted for call in its_calls)
    return bool(judgements) and not policy.left_out and all(j.gate.includes(Gate.FAULTS) for j in judgements)


def _notes_on(gone: Sequence[Known], unchecked: int, policy: Policy) -> Iterator[str]:
    for endpoint, what in dict.fromkeys((entry.case, entry.verdict or entry.cause) for entry in gone):
        remedy = "it was dropped" if policy.accepts_all else "--accept drops it"
        yield f'a known "{what}" entry of {endpoint} matched nothing; {remedy}'
    if unchecked:
        yield f"known entries that matched nothing, at endpoints that this run did not judge: {unchecked:,}"


def _each_once(results: Sequence[Result]) -> Iterator[Result]:
    """A finding is listed with the first call of its endpoint that shows it, and names the other calls."""
    callers = defaultdict(list)
    for result in results:
        for finding in result.judgement.findings:
            callers[_identity(finding, result)].append(result.case.id)
    for result in results:
        judgement, own = result.judgement, []
        for finding in judgement.findings:
            first, *others = dict.fromkeys(callers[_identity(finding, result)])
            if first == result.case.id:  # its hint is meant for a suite
                left = finding.evidence
                left = left and left._replace(committed=left.committed[-1:])
                own.append(finding._replace(evidence=left, also=others, hint=None))
        if own or judgement.doubts or not judgement.findings:
            yield result._replace(judgement=judgement._replace(findings=own, grid=()))


def _identity(finding: Finding, result: Result) -> Hashable:
    path = blame.call_path(finding.evidence.committed if finding.evidence else ())
    return result.case.known_as, known.key_of(result.case, finding.key), finding.claims_success, path
