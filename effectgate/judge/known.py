"""Match findings with the entries that accept them, in a suite's `known` or in watch's known file."""

from collections.abc import Sequence

from effectgate.model import errors, state, trial
from effectgate.model.case import Case
from effectgate.model.finding import Finding, FindingKey, Judgement, Result
from effectgate.model.policy import NO_REASON, Extent, Known, Policy
from effectgate.model.verdicts import VERDICT_GATES, Gate, Verdict

SEVERAL = 'The case has {} such findings, so an entry without "kept" and "missing" accepts none.'
CLAIMS_SUCCESS = 'This reply claims success, which only an entry with "claims": "success" accepts.'


def key_of(case: Case, key: FindingKey) -> FindingKey:
    """The key as an entry holds it. Under watch, the name of a file or a table may differ in each run."""
    extent = Extent(*(frozenset(map(state.steady, tables)) for tables in key.extent))
    return key._replace(extent=extent) if case.is_watched else key


def entries_for(case: Case, key: FindingKey, policy: Policy) -> list[Known]:
    """The case's entries with this verdict, these tables and this function. `accept` has more conditions."""
    verdict, extent, function = key_of(case, key)
    entries = [entry for entry in policy.known if (entry.case, entry.verdict) == (case.known_as, verdict)]
    return [e for e in entries if e.extent in (None, extent) and e.function in (None, function)]


def accept(result: Result, policy: Policy) -> Result:
    """Call it after each gate, since an entry that lists no tables stops matching at a second finding."""
    findings, doubts = result.judgement.findings, []

    def weighed(finding: Finding) -> Finding:
        about = entries_for(result.case, finding.key, policy)
        count = len({other.extent for other in findings if other.verdict is finding.verdict})
        narrow = [entry for entry in about if entry.extent is not None or count == 1]
        is_tear = finding.verdict is Verdict.TORN
        accepting = [e for e in narrow if e.claims_success or not (is_tear and finding.claims_success)]
        if accepting:
            if is_tear and finding.question and not any(entry.claims_success for entry in accepting):
                doubts.append(finding.question.at(finding.gate, finding.trial))
            return finding._replace(known=accepting[0].reason, entry=None)
        if about:
            finding = finding._replace(hint=CLAIMS_SUCCESS if narrow else SEVERAL.format(count))
        # A suite's clean run has at most one finding of each verdict, so its entry needs no lists.
        shows_entry = about or finding.gate.includes(Gate.FAULTS) or result.case.is_watched
        entry = _entry(result.case, finding) if shows_entry else None
        return finding._replace(known=NO_REASON if policy.accepts_all else None, entry=entry)

    judgement = result.judgement._replace(findings=list(map(weighed, findings)))
    return result._replace(judgement=judgement).then(Judgement(judgement.gate, doubts=doubts))


def _entry(case: Case, finding: Finding) -> Known:
    verdict, extent, function = key_of(case, finding.key)
    gate = VERDICT_GATES[verdict] if VERDICT_GATES[verdict].includes(finding.gate) else finding.gate
    # Under watch no `success` key can settle an unclear reply, so its entry accepts either claim.
    claims_success = finding.claims_success or (case.is_watched and finding.claims_success is None)
    entry = Known(case.known_as, verdict, NO_REASON, gate, extent, verdict is Verdict.TORN and claims_success)
    return entry._replace(function=function) if case.is_watched else entry


def _entry_for_doubt(case: Case, doubt: errors.Doubt, policy: Policy) -> Known | None:
    new = [Known(case.known_as, None, NO_REASON, cause=doubt.word)] * policy.accepts_all
    return next((e for e in (*policy.known, *new) if (e.case, e.cause) == (case.known_as, doubt.word)), None)


def accept_doubts(result: Result, policy: Policy) -> Result:
    """Under watch, an inconclusive call can be accepted too, by its endpoint and its cause."""
    entries = {doubt: _entry_for_doubt(result.case, doubt, policy) for doubt in result.judgement.doubts}
    doubts = [doubt._replace(known=entry.reason if entry else None) for doubt, entry in entries.items()]
    return result._replace(judgement=result.judgement._replace(doubts=doubts))


def entries_in(result: Result, policy: Policy) -> list[Known]:
    """The entries that are about this result's findings and doubts. With --accept, some may be new."""
    case, judgement = result.case, result.judgement
    entries = [_entry_for_doubt(case, doubt, policy) for doubt in judgement.doubts]
    entries += [finding.entry for finding in judgement.findings if policy.accepts_all]
    entries += [entry for finding in judgement.findings for entry in entries_for(case, finding.key, policy)]
    return list(filter(None, entries))


def with_stale_entries(results: Sequence[Result], case_count: int, policy: Policy) -> list[Result]:
    """An entry that could have matched a finding, and did not, is a finding itself."""
    all_have_raced = sum(result.judgement.gate is Gate.RACES for result in results) == case_count

    def checked(result: Result) -> Result:
        case, judgement, used = result.case.id, result.judgement, entries_in(result, policy)
        gate = Gate.EFFECTS if policy.left_out and judgement.gate.includes(Gate.FAULTS) else judgement.gate
        reached = [e for e in policy.known if e.case == case and gate.includes(e.gate)]
        unused = [e for e in reached if e not in used and (e.gate is not Gate.RACES or all_have_raced)]
        gone = [] if judgement.doubts else map(_is_gone, unused)
        stale = [Finding(judgement.gate, Verdict.STALE_KNOWN, trial.Clean(case), message) for message in gone]
        return result.then(Judgement(judgement.gate, findings=stale))

    return list(map(checked, results))


def _is_gone(entry: Known) -> str:
    kept = f" that keeps {', '.join(sorted(entry.extent.kept)) or 'nothing'}" if entry.extent else ""
    return f'the known {entry.verdict} finding{kept} is gone; remove its entry from "known"'
