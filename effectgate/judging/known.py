"""Accept the findings that the suite lists as known. An entry that no longer matches is a finding itself."""

from collections.abc import Sequence

from effectgate.judging.findings import Doubt, Finding, Judgement, Result
from effectgate.suite.values import Known, Suite
from effectgate.trials.names import Clean
from effectgate.verdicts import Gate, Status, Verdict


def accept_known(results: Sequence[Result], suite: Suite, gate: Gate, replaying: bool) -> list[Result]:
    raced = [result for result in results if result.judgement.gate is Gate.RACES]

    def could_have_matched(entry: Known, judgement: Judgement) -> bool:
        reached = judgement.gate.includes(entry.gate) and not judgement.doubts
        return reached and not replaying and (entry.gate is not Gate.RACES or len(raced) == len(suite.cases))

    def accept(result: Result) -> Result:
        case, judgement = result.case, result.judgement
        entries = [entry for entry in suite.known if entry.case == case.id]
        reasons = {entry.verdict: entry.reason for entry in entries}
        findings = [finding._replace(known=reasons.get(finding.verdict)) for finding in judgement.findings]
        found = {finding.verdict for finding in findings}
        for entry in entries:
            if entry.verdict not in found and could_have_matched(entry, judgement):
                message = f'the known {entry.verdict} finding is gone; remove its entry from "known"'
                findings.append(Finding(judgement.gate, Verdict.STALE_KNOWN, Clean(case.id), message))
        result = result._replace(judgement=judgement._replace(findings=findings))
        if found and judgement.gate is not gate and result.status is not Status.FAILED:
            reason = (
                f"a known finding stopped this case short of the {gate} gate; "
                f"fix it, or run this case with --gate {judgement.gate}"
            )
            return result.then(Judgement(judgement.gate, doubts=[Doubt(judgement.gate, reason)]))
        return result

    return [accept(result) for result in results]
