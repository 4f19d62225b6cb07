"""Decide which findings fail the run. The policy may only count a finding, or list it as known."""

from collections.abc import Sequence

from effectgate.model import errors, trial
from effectgate.model.case import Json
from effectgate.model.finding import Finding, FindingKey, Judgement, Result
from effectgate.model.policy import Known, Policy
from effectgate.model.verdicts import VERDICT_GATES, Gate, Verdict

SEVERAL = 'The case has {} such findings, so an entry without "kept" and "missing" accepts none.'
CLAIMS_SUCCESS = 'This reply claims success, which only an entry with "claims": "success" accepts.'


def entries_for(case_id: str, key: FindingKey, policy: Policy) -> list[Known]:
    """The case's entries with this verdict and these tables. `accept` has further conditions."""
    entries = [entry for entry in policy.known if (entry.case, entry.verdict) == (case_id, key.verdict)]
    return [entry for entry in entries if entry.extent in (None, key.extent)]


def count_only(judgement: Judgement, policy: Policy) -> Judgement:
    """Replace each finding or doubt that the policy only counts with the word for it."""

    def word_for(finding: Finding) -> str | None:
        if finding.verdict not in policy.failing:
            return str(finding.verdict)
        return "first-use" if finding.is_first_use and policy.counts_first_use else None

    unclear = [d for d in judgement.doubts if d.cause is errors.Cause.UNCLEAR_REPLY and policy.counts_unclear]
    return judgement._replace(
        findings=[finding for finding in judgement.findings if not word_for(finding)],
        doubts=[doubt for doubt in judgement.doubts if doubt not in unclear],
        counted=frozenset([*filter(None, map(word_for, judgement.findings)), *["unclear"] * bool(unclear)]),
    )


def accept(result: Result, policy: Policy) -> Result:
    """Call it after each gate, since an entry that lists no tables stops matching at a second finding."""
    findings, doubts = result.judgement.findings, []

    def weighed(finding: Finding) -> Finding:
        about = entries_for(result.case.id, finding.key, policy)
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
        # A clean run has at most one finding of each verdict, so its entry needs no lists.
        shows_entry = about or finding.gate.includes(Gate.FAULTS)
        return finding._replace(known=None, entry=_entry(result.case.id, finding) if shows_entry else None)

    judgement = result.judgement._replace(findings=list(map(weighed, findings)))
    return result._replace(judgement=judgement).then(Judgement(judgement.gate, doubts=doubts))


def _entry(case_id: str, finding: Finding) -> Json:
    entry: Json = {"case": case_id, "verdict": str(finding.verdict)}
    entry |= {key: sorted(tables) for key, tables in finding.extent._asdict().items()}
    if finding.verdict is Verdict.TORN and finding.claims_success:
        entry["claims"] = "success"
    if not VERDICT_GATES[finding.verdict].includes(finding.gate):
        entry["gate"] = str(finding.gate)
    return entry


def with_stale_entries(results: Sequence[Result], case_count: int, policy: Policy) -> list[Result]:
    """An entry that could have matched a finding, and did not, is a finding itself."""
    raced = [result for result in results if result.judgement.gate is Gate.RACES]

    def could_have_matched(entry: Known, judgement: Judgement) -> bool:
        reached = judgement.gate.includes(entry.gate) and not judgement.doubts
        return reached and (entry.gate is not Gate.RACES or len(raced) == case_count)

    def checked(result: Result) -> Result:
        case, judgement = result.case.id, result.judgement
        used = [entry for f in judgement.findings for entry in entries_for(case, f.key, policy)]
        stale = [
            Finding(judgement.gate, Verdict.STALE_KNOWN, trial.Clean(case), _is_gone(entry))
            for entry in policy.known
            if entry.case == case and entry not in used and could_have_matched(entry, judgement)
        ]
        return result.then(Judgement(judgement.gate, findings=stale))

    return list(map(checked, results))


def _is_gone(entry: Known) -> str:
    kept = f" that keeps {', '.join(sorted(entry.extent.kept)) or 'nothing'}" if entry.extent else ""
    return f'the known {entry.verdict} finding{kept} is gone; remove its entry from "known"'
