"""The commands: `effectgate run`, `effectgate watch` and `effectgate reproduce`."""

import functools
import os
import runpy
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from effectgate import __version__
from effectgate.cli import options, terminal
from effectgate.gates import keep, pipeline
from effectgate.launch import KIT, PACKAGE, SHIPPED_KIT
from effectgate.model.errors import CannotRun, own_fault
from effectgate.model.finding import Report, Result
from effectgate.model.verdicts import Gate, Status
from effectgate.redact.search import secrets_in
from effectgate.report.json import as_json, write_json
from effectgate.report.junit import write_junit, write_junit_error
from effectgate.report.secrets import hidden_in_error, hidden_in_report
from effectgate.report.text import Command, as_text, flag
from effectgate.runner.runner import opened
from effectgate.suite import trial_names
from effectgate.suite.name_checks import select
from effectgate.suite.reader import load
from effectgate.worker.protocol import Remarks

PASSED, FINDING, CANNOT_RUN, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
CASES_PER_WORKER = 8  # fewer single calls do not repay another import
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
        return watch_command(arguments)
    if command == "reproduce":
        return int(
            runpy.run_path(os.path.join(KIT, "reproduce.py"))["main"](arguments, "effectgate reproduce")
        )
    print(f"error: the command must be watch, run or reproduce, not {command!r}; see --help", file=sys.stderr)
    return CANNOT_RUN


class Task(NamedTuple):
    """What a command's arguments ask for."""

    check: Callable[[terminal.Progress, Remarks], Report]
    show: Callable[[Report], None]
    again: Command
    junit: str | None
    shows_all: bool = False  # that the code has printed, after an error
    shows_progress: bool = True  # under watch, the tests show their own


def run_command(arguments: Sequence[str], script: str | None = None) -> int:
    """`effectgate run`, or the `script` that has handed its arguments over."""

    def task() -> Task:
        given = options.parse(arguments, "python3 run_cases.py" if script else "effectgate run")
        flags = [("suite", given.suite), ("implementation", given.implementation)]
        again = _start_of("run", script) + _words_for(flags, given.timeout)

        def show(report: Report) -> None:
            terminal.show(as_json(report) if given.json else as_text(report, again, terminal.wants_colour()))

        return Task(functools.partial(check, given), show, again, given.junit, shows_all=bool(given.only))

    return _carry_out(task)


def watch_command(arguments: Sequence[str]) -> int:
    def task() -> Task:
        given = options.parse_watch(arguments)
        from effectgate.watch import session

        flags = [("function", name) for name in given.function] + [("ignore", name) for name in given.ignore]
        again = _start_of("watch") + _words_for(flags, given.timeout)
        plan = session.Plan(given.command, given.function, given.ignore, given.jobs, given.timeout)
        if given.json:
            write_json(given.json, None)  # or the report of an earlier run could stand for this one

        def show(report: Report) -> None:
            if given.json:
                write_json(given.json, report)
            terminal.show("\n" + as_text(report, again, terminal.wants_colour()))

        def watch(progress: terminal.Progress, remarks: Remarks) -> Report:
            return session.run(plan, again, progress.tick, remarks)

        return Task(watch, show, again, given.junit, shows_progress=False)

    return _carry_out(task)


def _carry_out(read_the_arguments: Callable[[], Task]) -> int:
    task, remarks = None, Remarks.of(secrets=secrets_in(dict(os.environ)))
    try:
        with terminal.interruptible():
            task = read_the_arguments()
            with closing(terminal.Progress(task.shows_progress)) as progress:
                checked = task.check(progress, remarks)
            report = _finished(checked, remarks)
            if task.junit:
                seconds = [progress.seconds.get(result.case.id, 0) for result in checked.results]
                write_junit(task.junit, report, task.again, seconds)
            task.show(report)
    except KeyboardInterrupt as interruption:
        if task and isinstance(interruption, pipeline.Interrupted) and interruption.report.results:
            task.show(_finished(interruption.report, remarks))
        print("interrupted", file=sys.stderr)
        status, lines = INTERRUPTED, ["interrupted"]
    except Exception as error:
        if not isinstance(error, CannotRun):
            error = CannotRun(str(error)) if isinstance(error, OSError) else own_fault(error)
        shows_all = bool(task and task.shows_all)
        status, lines = CANNOT_RUN, terminal.complain(hidden_in_error(error, remarks), shows_all)
    else:
        return _status_after(report)
    if task and task.junit:
        write_junit_error(task.junit, lines)
    return status


def _finished(report: Report, remarks: Remarks) -> Report:
    return hidden_in_report(report._replace(notes=[*report.notes, *sorted(remarks.notes)]), remarks)


def _status_after(report: Report) -> int:
    calls = report.calls
    if calls and calls.error:
        terminal.complain(CannotRun(calls.error), shows_all=False)
        return CANNOT_RUN
    if report.cases_that(Status.FAILED):
        return FINDING
    return INCONCLUSIVE if report.cases_that(Status.INCONCLUSIVE) or (calls and calls.doubt) else PASSED


def check(given: options.Options, progress: terminal.Progress, remarks: Remarks) -> Report:
    suite = load(given.suite, given.implementation)
    remarks.secrets.update(secrets_in(suite))
    plan = pipeline.Plan(select(suite, given.cases), given.gate)
    if given.only:
        plan = pipeline.plan_for(trial_names.parse(given.only), suite, given.gate)
    if plan.gate.includes(Gate.FAULTS):
        jobs = 1 if plan.only else min(given.jobs, 6 * len(plan.cases))
        slots = max(2, jobs)  # the second clean run needs a slot of its own
    else:
        jobs = slots = min(given.jobs, 1 + len(plan.cases) // CASES_PER_WORKER)

    latest: dict[str, Result] = {}
    with opened(suite, jobs, slots, given.timeout, progress.tick, remarks) as prepared:
        first = keep.trial(prepared, plan.only, given.keep) if given.keep and plan.only else prepared
        try:
            report = pipeline.run(first, plan, lambda result: latest.update({result.case.id: result}))
            if given.keep and not plan.only:
                keep.each_finding(prepared, report, given.keep)
        except KeyboardInterrupt:
            raise pipeline.Interrupted(pipeline.report_so_far(prepared, plan, latest)) from None
        if given.keep and (note := keep.start(prepared, given.keep)):
            return report._replace(notes=[*report.notes, note])
        return report


def _start_of(command: str, script: str | None = None) -> list[str]:
    """The words that start this command again from the same folder."""
    python, started = _python(), sys.argv[0]
    if script:
        return [python, script]
    if not started.endswith(".py"):
        return [_as_typed(started), command]
    if started == os.path.join(PACKAGE, "launch.py") and KIT != SHIPPED_KIT:
        return [python, os.path.join(KIT, "run_cases.py")]  # -m might not find a download
    return [python, "-m", "effectgate", command]


def _words_for(flags: Sequence[tuple[str, str | None]], timeout: float) -> list[str]:
    """Those that were given."""
    limit = f"{timeout:g}" if timeout != options.DEFAULT_TIMEOUT else None
    return [word for name, value in (*flags, ("timeout", limit)) if value for word in flag(name, value)]


def _python() -> str:
    on_path = shutil.which("python3")
    beside = on_path and os.path.dirname(on_path) == os.path.dirname(sys.executable)
    return (
        "python3"
        if on_path and beside and os.path.samefile(on_path, sys.executable)
        else _as_typed(sys.executable)
    )


def _as_typed(program: str) -> str:
    name = os.path.basename(program)
    return name if shutil.which(name) == program else program
