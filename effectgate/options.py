"""The options of `effectgate run`."""

import argparse
import math
import os
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from effectgate.errors import CannotRun
from effectgate.report.as_junit import may_replace
from effectgate.verdicts import Gate

DEFAULT_TIMEOUT = 10.0
EXAMPLES = """\
examples:
  {0} --suite suite.json
      fail every statement of your own function
  {0} --suite suite.json --gate races --junit report.xml
      interleave two callers too, and write a report for CI
  {0} --suite suite.json --only in-stock/error/3 --keep left
      replay one trial, and keep its database
  {0} --implementation baseline --gate effects
      see a transfer answer "rejected" and keep the money
"""
EPILOG = """\
gates, each including those above it:
  response  is the reply the expected one?
  effects   is the reopened database the expected one, with no transaction open?
  faults    does the reply stay true when a statement fails, or the process dies?
  races     does it when two callers interleave?

exit status: 0 passed, 1 a finding, 2 could not run, 3 inconclusive"""


class Options(NamedTuple):
    suite: str | None
    implementation: str | None
    gate: Gate
    cases: str
    json: bool
    junit: str | None
    only: str | None
    keep: str | None
    jobs: int
    timeout: float


class Parser(argparse.ArgumentParser):
    """Its help starts with examples, and its errors are one line."""

    def format_help(self) -> str:
        return f"{EXAMPLES.format(self.prog)}\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        raise CannotRun(f"{message}; see --help")


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a number above 0, not {text}")
    return float(text)


def parse(arguments: Sequence[str], program: str) -> Options:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = Parser(
        program, epilog=EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    add = parser.add_argument
    add("--suite", metavar="FILE", help="default: the transfer experiment's cases.json")
    names = "baseline, corrected, reject-all, FILE.py:FUNCTION or module:FUNCTION"
    add("--implementation", metavar="NAME", help=names)
    add("--gate", metavar="GATE", choices=list(map(str, Gate)), default="faults", help="default: faults")
    which = "all (default), positive, negative, or ids with commas"
    add("--cases", metavar="WHICH", default="all", help=which)
    add("--json", action="store_true", help="print one JSON object in place of text")
    add("--junit", metavar="FILE", help="also write JUnit XML")
    add("--only", metavar="TRIAL", help="replay one trial, named as in a report")
    add("--keep", metavar="DIR", help="save that trial's folder, or each finding's")
    jobs = "trials at a time (default: the cores, up to 8)"
    add("--jobs", metavar="N", type=int, default=min(cores or 1, 8), help=jobs)
    limit = "for one call (default: 10); the setup and the import get six times as long"
    add("--timeout", metavar="SECONDS", type=seconds, default=DEFAULT_TIMEOUT, help=limit)
    values = parser.parse_args(arguments)
    values.gate = Gate(values.gate)
    given = Options(**vars(values))

    if given.jobs < 1:
        parser.error(f"argument --jobs: must be 1 or more, not {given.jobs}")
    for flag, value in given._asdict().items():
        if value == "":
            parser.error(f"argument --{flag}: must not be empty")
    if (
        given.keep
        and os.path.lexists(given.keep)
        and (not os.path.isdir(given.keep) or os.listdir(given.keep))
    ):
        raise CannotRun(f"{given.keep} exists and is not an empty folder; choose another with --keep DIR")
    if given.junit and os.path.isdir(given.junit):
        raise CannotRun(f"--junit: {given.junit} is a folder; name a file")
    if given.junit and not may_replace(given.junit):
        raise CannotRun(f"--junit: {given.junit} exists and is no JUnit report; name another file")
    return given
