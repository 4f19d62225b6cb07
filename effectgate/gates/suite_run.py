"""Check a suite's cases, and save what --keep asks for. watch/session.py is the other source of cases."""

import json
import os
from collections.abc import Mapping, Sequence

from effectgate.gates.pipeline import Interrupted, check, report_of, shapes_in
from effectgate.judge.known import with_stale_entries
from effectgate.model.case import Case
from effectgate.model.finding import Report, Result
from effectgate.model.policy import Policy
from effectgate.model.verdicts import Gate
from effectgate.redact.search import secrets_in
from effectgate.runner import cleanup, start
from effectgate.runner.runner import Runner
from effectgate.runner.workspace import Workspace
from effectgate.snapshot import files
from effectgate.suite.name_checks import misnamed, replaying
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
    runner = start.runner_for(suite, workspace, jobs, slots)
    if kept and policy.only:
        runner = runner._replace(kept={policy.only: kept})
    latest: dict[str, Result] = {}

    def misnamed_in(results: Sequence[Result]) -> str | None:
        files = sorted({path for result in results for path in result.clean.state.start_files})
        return misnamed(suite, shapes_in(runner, results), files)

    try:
        report = check(runner, suite.cases, policy, lambda r: latest.update({r.case.id: r}), misnamed_in)
        if not policy.only:
            report = report._replace(results=with_stale_entries(report.results, len(suite.cases), policy))
        if kept and not policy.only:
            _keep_each_finding(runner, suite, report, kept)
    except KeyboardInterrupt:
        raise Interrupted(_report_so_far(runner, policy, chosen, latest)) from None
    note = _keep_the_start(runner, kept) if kept else None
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


def _keep_each_finding(runner: Runner, suite: Suite, report: Report, folder: str) -> None:
    names = [finding.trial for result in report.results for finding in result.judgement.findings]
    for number, name in enumerate(dict.fromkeys(names), 1):
        plain = "".join(c if c.isalnum() else "-" for c in str(name))[:50]
        keeping = runner._replace(kept={name: os.path.join(folder, f"{number}-{plain}")})
        check(keeping, suite.cases, replaying(name, suite, report.gate), lambda _: None)


def _keep_the_start(runner: Runner, folder: str) -> str | None:
    """Save the start if it has a database, and say how to use it."""
    if not files.databases(source := runner.start.import_source):
        return None
    target = os.path.join(folder, "start")
    while os.path.lexists(target):  # the trial has left a file of that name
        target += "_"
    cleanup.refill(target, source)
    # A suite's paths are relative to its folder. On Windows a relative path can't reach another drive.
    path, base = os.path.realpath(target), runner.program.folders[0]
    if os.path.splitdrive(path)[0] == os.path.splitdrive(base)[0]:
        path = os.path.relpath(path, base)
    line = json.dumps(path.replace(os.sep, "/"), ensure_ascii=False)
    return f'the start is saved too; to skip the setup next time, put this in the suite: "setup": {line}'
