"""The commands: `effectgate run` and `effectgate reproduce`."""

import os
import runpy
import shutil
import sys
from collections.abc import Sequence
from contextlib import closing

from effectgate import __version__, options, terminal
from effectgate.gates import keeping, running
from effectgate.judging.findings import Report, Result
from effectgate.launch import KIT, PACKAGE, SHIPPED_KIT
from effectgate.report.as_json import as_json
from effectgate.report.as_junit import write_junit, write_junit_error
from effectgate.report.as_text import Command, as_text, flag
from effectgate.suite.names import select
from effectgate.suite.reader import load
from effectgate.trials import lab, names
from effectgate.verdicts import Gate, Status

PASSED, FINDING, CANNOT_RUN, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
CASES_PER_WORKER = 8  # fewer single calls do not repay another import
HELP = """\
examples:
  effectgate reproduce
      watch a test of the reply pass code that keeps the money
  effectgate run --suite suite.json
      fail every statement of your own function
  effectgate run --help
      list the gates and the options

usage: effectgate [--version] {reproduce,run} ..."""


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command in ("-h", "--help", "--version"):
        print(f"effectgate {__version__}" if command == "--version" else HELP)
        return PASSED
    if command == "run":
        return run_command(arguments)
    if command == "reproduce":
        return int(
            runpy.run_path(os.path.join(KIT, "reproduce.py"))["main"](arguments, "effectgate reproduce")
        )
    print(f"error: the command must be run or reproduce, not {command!r}; see --help", file=sys.stderr)
    return CANNOT_RUN


class Interrupted(KeyboardInterrupt):
    def __init__(self, report: Report) -> None:
        self.report = report


def run_command(arguments: Sequence[str], script: str | None = None) -> int:
    """`effectgate run`, or the `script` that has handed its arguments over."""
    given = None
    try:
        with terminal.interruptible():
            given = options.parse(arguments, "python3 run_cases.py" if script else "effectgate run")
            with closing(terminal.Progress()) as progress:
                report = check(given, progress)
            if given.junit:
                write_junit(given.junit, report, replay_command(given, script), progress.seconds)
            show(report, given, script)
    except KeyboardInterrupt as interruption:
        if given and isinstance(interruption, Interrupted) and interruption.report.results:
            show(interruption.report, given, script)
        print("interrupted", file=sys.stderr)
        status, lines = INTERRUPTED, ["interrupted"]
    except Exception as error:
        status, lines = CANNOT_RUN, terminal.complain(error, shows_all=bool(given and given.only))
    else:
        if report.cases_that(Status.FAILED):
            return FINDING
        return INCONCLUSIVE if report.cases_that(Status.INCONCLUSIVE) else PASSED
    if given and given.junit:
        write_junit_error(given.junit, lines)
    return status


def show(report: Report, given: options.Options, script: str | None) -> None:
    command = replay_command(given, script)
    terminal.show(as_json(report) if given.json else as_text(report, command, terminal.wants_colour()))


def check(given: options.Options, progress: terminal.Progress) -> Report:
    suite = load(given.suite, given.implementation)
    plan = running.Plan(select(suite, given.cases), given.gate)
    if given.only:
        plan = running.plan_for(names.parse(given.only), suite, given.gate)
    if plan.gate.includes(Gate.FAULTS):
        jobs = 1 if plan.only else min(given.jobs, 6 * len(plan.cases))
        benches = max(2, jobs)  # the second clean run needs a bench of its own
    else:
        jobs = benches = min(given.jobs, 1 + len(plan.cases) // CASES_PER_WORKER)

    latest: dict[str, Result] = {}
    with lab.opened(suite, jobs, benches, given.timeout, progress.tick) as prepared:
        first = keeping.trial(prepared, plan.only, given.keep) if given.keep and plan.only else prepared
        try:
            report = running.run(first, plan, lambda result: latest.update({result.case.id: result}))
            if given.keep and not plan.only:
                keeping.each_finding(prepared, report, given.keep)
        except KeyboardInterrupt:
            raise Interrupted(running.report_so_far(prepared, plan, latest)) from None
        if given.keep and (note := keeping.start(prepared, given.keep)):
            return report._replace(notes=[*report.notes, note])
        return report


def replay_command(given: options.Options, script: str | None) -> Command:
    """The words that start this run again from the same folder, less the choice of trials."""
    python, started = _python(), sys.argv[0]
    if script:
        words = [python, script]
    elif not started.endswith(".py"):
        words = [_as_typed(started), "run"]
    elif started == os.path.join(PACKAGE, "launch.py") and KIT != SHIPPED_KIT:
        words = [python, os.path.join(KIT, "run_cases.py")]  # -m might not find a download
    else:
        words = [python, "-m", "effectgate", "run"]
    timeout = f"{given.timeout:g}" if given.timeout != options.DEFAULT_TIMEOUT else None
    flags = {"suite": given.suite, "implementation": given.implementation, "timeout": timeout}
    return words + [word for name, value in flags.items() if value for word in flag(name, value)]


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
