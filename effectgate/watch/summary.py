"""Join the results of all the watched calls into one report."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from effectgate.judge.blame import call_path
from effectgate.model.finding import CallCounts, Finding, Report, Result
from effectgate.model.policy import Policy
from effectgate.watch.calls import WatchedCall


def report_on(calls: Sequence[WatchedCall], policy: Policy) -> Report:
    every = [call.result for call in calls if call.result]
    # A rejection may write on purpose, as a failed login does. Under watch that counts as "applied".
    words = [{word.replace("wrong-state", "applied") for word in r.judgement.counted} for r in every]
    counts = CallCounts(
        calls=len(calls),
        swept=sum(call.is_swept for call in calls),
        repeats=sum(call.pattern is not None and not call.result for call in calls),
        wrote_nothing=sum(call.pattern is None and not call.result for call in calls),
        trials=sum(result.judgement.trials for result in every),
        unjudged=dict(sorted(Counter(word for some in words for word in some).items())),
    )
    results = list(_each_commit_once(every))
    masked = sorted({column for result in results for column in result.judgement.masked})
    notes = list(dict.fromkeys(note for result in results for note in result.judgement.notes))
    return Report("watch", policy.gate, results, masked, policy.ignore, notes, counts)


def _each_commit_once(results: Sequence[Result]) -> Iterator[Result]:
    """An early commit is reported with the first call that shows it, and that finding names the others."""
    callers = defaultdict(list)
    for result in results:
        for finding in result.judgement.findings:
            callers[_path_of(finding, result)].append(result.case.id)
    for result in results:
        judgement, own = result.judgement, []
        for finding in judgement.findings:
            first, *others = callers[_path_of(finding, result)]
            if first == result.case.id:  # its hint and its entry for "known" are meant for a suite
                left = finding.evidence
                left = left and left._replace(committed=left.committed[-1:])
                own.append(finding._replace(evidence=left, also=others, hint=None, entry=None))
        if own or judgement.doubts or not judgement.findings:
            yield result._replace(judgement=judgement._replace(findings=own, grid=()))


def _path_of(finding: Finding, result: Result) -> Hashable:
    return call_path(finding.verdict, finding.evidence.committed if finding.evidence else (), result.clean)
