"""The commands: `effectgate run`, `effectgate watch` and `effectgate reproduce`."""

import os
import runpy
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import closing

from effectgate import __version__
from effectgate.cli import options, terminal
from effectgate.gates import pipeline, suite_run
from effectgate.launch import KIT, PACKAGE, SHIPPED_KIT
from effectgate.model import errors, finding, outcome
from effectgate.model.verdicts import Gate, Status
from effectgate.redact.search import secrets_in
from effectgate.report import endpoints, json, junit, secrets, text
from effectgate.runner.workspace import Workspace
from effectgate.suite import name_checks, reader
from effectgate.suite.known import load_known, write_known

PASSED, FINDING, CANNOT_RUN, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
HELP = """\
examples:
  effectgate reproduce
      see a test of the reply pass code that keeps the money
  effectgate watch -- pytest
      fail every statement of the calls that your tests make
  effectgate run --suite suite.json
      fail every statement of your own function
  effectgate run --help
      list the gates and the options

usage: effectgate [--version] {reproduce,watch,run} ..."""


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command in ("-h", "--help", "--version"):
        print(f"effectgate {__version__}" if command == "--version" else HELP)
        return PASSED
    if command == "run":
        return run_command(arguments)
    if command == "watch":
        return _carry_out(lambda: options.parse_watch(arguments))
    if command == "reproduce":
        script = runpy.run_path(os.path.join(KIT, "reproduce.py"))
        return int(script["main"](arguments, "effectgate reproduce"))
    print(f"error: the command must be watch, run or reproduce, not {command!r}; see --help", file=sys.stderr)
    return CANNOT_RUN


def run_command(arguments: Sequence[str], script: str | None = None) -> int:
    """`effectgate run`, or the `script` that has handed its arguments over."""
    program = "python3 run_cases.py" if script else "effectgate run"
    return _carry_out(lambda: options.parse_run(arguments, program), script)


def _carry_out(parse: Callable[[], options.Options], script: str | None = None) -> int:
    given, remarks = None, outcome.Remarks.of(secrets=secrets_in(dict(os.environ)))
    try:
        with terminal.interruptible():
            given = parse()
            again = _words_to_start_again(given, script)
            if given.json:
                json.write_json(given.json, None)  # or the report of an earlier run could stand for this one
            with closing(terminal.Progress(is_beside_tests=bool(given.command))) as progress:
                with Workspace(given.timeout, progress.tick, remarks) as workspace:
                    checked = _check(given, again, workspace)
            report = _finished(_recorded(checked, given) if given.accept else checked, remarks)
            if given.junit:
                seconds = [progress.seconds.get(result.case.id, 0) for result in checked.results]
                junit.write_junit(given.junit, report, again, seconds)
            _show(report, given, again)
    except KeyboardInterrupt as interruption:
        if given and isinstance(interruption, pipeline.Interrupted) and interruption.report.results:
            _show(_finished(interruption.report, remarks), given, again)
        print("interrupted", file=sys.stderr)
        status, lines = INTERRUPTED, ["interrupted"]
    except Exception as error:
        if not isinstance(error, errors.CannotRun):
            error = errors.CannotRun(str(error)) if isinstance(error, OSError) else errors.own_fault(error)
        shows_all = bool(given and given.only)
        status, lines = CANNOT_RUN, terminal.complain(secrets.hidden_in_error(error, remarks), shows_all)
    else:
        return _status_after(report)
    if given and given.junit:
        junit.write_junit_error(given.junit, lines)
    return status


def _check(given: options.Options, again: Sequence[str], workspace: Workspace) -> finding.Report:
    if given.command:
        from effectgate.watch import one_call, session  # here, since a suite has no use for them
        from effectgate.watch.calls import POLICY

        known = load_known(path) if os.path.lexists(path := given.known or options.KNOWN_FILE) else []
        policy = POLICY._replace(ignore=given.ignore, known=known, accepts_all=given.accept)
        checker = one_call.CallChecker(workspace, name_checks.with_faults(policy, given.faults), given.jobs)
        return session.check_tests(given.command, given.function, again, checker)
    suite, gate = reader.load(given.suite, given.implementation), Gate(given.gate)
    policy = suite.policy._replace(gate=gate, selected=set(name_checks.select(suite, given.cases)))
    policy = name_checks.with_faults(policy, given.faults)
    if given.only:
        policy = name_checks.replaying(name_checks.trial_named(given.only), suite, gate)
    return suite_run.check_suite(suite, policy, workspace, given.jobs, given.keep)


def _recorded(report: finding.Report, given: options.Options) -> finding.Report:
    assert report.calls
    path = given.known or options.KNOWN_FILE
    note = f"{path} was not written, since this run is not complete"
    if not report.calls.error and not report.calls.doubt:
        write_known(path, report.known)
        note = f"{path} was written; give each entry its reason, and commit the file"
    return report._replace(notes=[*report.notes, note])


def _show(report: finding.Report, given: options.Options, again: Sequence[str]) -> None:
    if given.json:
        json.write_json(given.json, report)
    if given.prints_json:
        terminal.show(json.as_json(report))
    elif given.command:
        terminal.show("\n" + terminal.as_text(endpoints.report_lines(report, given.verbose)))
    else:
        terminal.show(terminal.as_text(text.report_lines(report, again)))


def _words_to_start_again(given: options.Options, script: str | None) -> list[str]:
    """For a `replay` line, which adds the trial or the test."""
    flags = [("suite", given.suite), ("implementation", given.implementation), ("known", given.known)]
    flags += [("function", name) for name in given.function] + [("ignore", name) for name in given.ignore]
    flags += [("faults", given.faults)] * bool(given.command)  # a suite's replay names its one trial
    flags += [("timeout", f"{given.timeout:g}")] * (given.timeout != options.DEFAULT_TIMEOUT)
    start = _start_of("watch" if given.command else "run", script)
    return [*start, *(word for name, value in flags if value for word in text.flag(name, value))]


def _finished(report: finding.Report, remarks: outcome.Remarks) -> finding.Report:
    return secrets.hidden_in_report(report._replace(notes=[*report.notes, *sorted(remarks.notes)]), remarks)


def _status_after(report: finding.Report) -> int:
    calls = report.calls
    if calls and calls.error:
        terminal.complain(errors.CannotRun(calls.error), shows_all=False)
        return CANNOT_RUN
    if report.cases_that(Status.FAILED):
        return FINDING
    return INCONCLUSIVE if report.cases_that(Status.INCONCLUSIVE) or (calls and calls.doubt) else PASSED


def _start_of(command: str, script: str | None = None) -> list[str]:
    """The words that start this command again from the same folder."""
    python, started = _python(), sys.argv[0]
    if script:
        return [python, script]
    if not started.endswith(".py"):
        return [_as_typed(started), command]
    if started == os.path.join(PACKAGE, "launch.py") and KIT != SHIPPED_KIT:
        return [python, os.path.join(KIT, "run_cases.py")]  # -m can't find a plain download
    return [python, "-m", "effectgate", command]


def _python() -> str:
    on_path = shutil.which("python3")
    beside = on_path and os.path.dirname(on_path) == os.path.dirname(sys.executable)
    is_python3 = on_path and beside and os.path.samefile(on_path, sys.executable)
    return "python3" if is_python3 else _as_typed(sys.executable)


def _as_typed(program: str) -> str:
    name = os.path.basename(program)
    return name if shutil.which(name) == program else program
