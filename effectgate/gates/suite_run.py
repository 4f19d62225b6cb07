"""Check the cases of a suite file. watch/session.py is the other source of cases."""

from collections.abc import Mapping, Sequence

from effectgate.gates import keep
from effectgate.gates.pipeline import Interrupted, check, report_of, shapes_in
from effectgate.model.case import Case
from effectgate.model.finding import Report, Result
from effectgate.model.policy import Policy
from effectgate.model.verdicts import Gate
from effectgate.redact.search import secrets_in
from effectgate.runner.runner import Runner
from effectgate.runner.start import runner_for
from effectgate.runner.workspace import Workspace
from effectgate.suite.name_checks import misnamed
from effectgate.suite.reader import Suite

CASES_PER_WORKER = 8  # with fewer single calls, one more import takes more time than it saves


def check_suite(suite: Suite, policy: Policy, workspace: Workspace, jobs: int, kept: str | None) -> Report:
    """`kept` is the folder for --keep."""
    workspace.remarks.secrets.update(secrets_in(suite))
    chosen = list(filter(policy.selects, suite.cases))
    if policy.gate.includes(Gate.FAULTS):
        jobs = 1 if policy.only else min(jobs, 6 * len(chosen))
        slots = max(2, jobs)  # the second clean run needs a slot of its own
    else:
        jobs = slots = min(jobs, 1 + len(chosen) // CASES_PER_WORKER)
    runner = runner_for(suite, workspace, jobs, slots)
    if kept and policy.only:
        runner = runner._replace(kept={policy.only: kept})
    latest: dict[str, Result] = {}

    def misnamed_in(results: Sequence[Result]) -> str | None:
        files = sorted({path for result in results for path in result.clean.state.start_files})
        return misnamed(suite, shapes_in(runner, results), files)

    try:
        report = check(runner, suite.cases, policy, lambda r: latest.update({r.case.id: r}), misnamed_in)
        if kept and not policy.only:
            keep.each_finding(runner, suite, report, kept)
    except KeyboardInterrupt:
        raise Interrupted(_report_so_far(runner, policy, chosen, latest)) from None
    note = keep.start(runner, kept) if kept else None
    return report._replace(notes=[*report.notes, note]) if note else report


def _report_so_far(runner: Runner, policy: Policy, cases: list[Case], latest: Mapping[str, Result]) -> Report:
    results, unfinished = [], []
    for case in cases:
        result = latest.get(case.id)
        if result and (not result.goes_on or result.judgement.gate is policy.gate):
            results.append(result)
        else:
            unfinished.append(f"{case.id} (passed {result.judgement.gate})" if result else case.id)
    note = f"interrupted; not finished: {', '.join(unfinished) or 'the last checks'}"
    return report_of(runner, policy, results, [note])
