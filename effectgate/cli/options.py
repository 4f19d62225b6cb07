"""The options of `effectgate run` and `effectgate watch`."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from effectgate.model.errors import WATCH_NEEDS, CannotRun
from effectgate.model.verdicts import Gate
from effectgate.report import json, junit

DEFAULT_TIMEOUT = 10.0
KNOWN_FILE = "effectgate-known.json"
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
  races     does it stay true when two callers overlap?

exit status: 0 passed, 1 a finding, 2 could not run, 3 inconclusive"""
WATCH_EXAMPLES = """\
examples:
  {0} -- pytest
      fail every statement of each request or command that your tests make
  {0} --accept -- pytest
      record today's findings, so that later runs fail only on new ones
  {0} --ignore audit_log -- python manage.py test shop
      check Django's tests, with one table left out
  {0} --function shop.orders:place -- python -m unittest
      also check the calls of one function
"""
WATCH_EPILOG = "exit status: 0 passed, 1 a finding, 2 could not run or the command failed, 3 inconclusive"

Options = argparse.Namespace


class Parser(argparse.ArgumentParser):
    """Its help starts with examples, and its errors are one line."""

    def __init__(self, program: str, examples: str, epilog: str) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(program, epilog=epilog, formatter_class=formatter, allow_abbrev=False)
        self.examples = examples

    def format_help(self) -> str:
        return f"{self.examples.format(self.prog)}\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        raise CannotRun(f"{message}; see --help")

    def options(self, arguments: Sequence[str], limit: str) -> Options:
        """Add the options that both commands have, and parse the arguments."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        faults = "only these, with commas: error, lock, disk, kill, or another column of a suite's grid"
        self.add_argument("--faults", metavar="WHICH", help=faults)
        self.add_argument("--junit", metavar="FILE", help="also write JUnit XML")
        jobs = "trials at a time (default: the cores, up to 8)"
        self.add_argument("--jobs", metavar="N", type=int, default=min(cores or 1, 8), help=jobs)
        self.add_argument("--timeout", metavar="SECONDS", type=seconds, default=DEFAULT_TIMEOUT, help=limit)
        values = vars(given := self.parse_args(arguments))
        if values["jobs"] < 1:
            self.error(f"argument --jobs: must be 1 or more, not {values['jobs']}")
        for flag, value in values.items():
            if value == "":
                self.error(f"argument --{flag}: must not be empty")
        _check_target("junit", values["junit"], "JUnit report", junit.is_a_report)
        return given


def _check_target(flag: str, path: str | None, kind: str, is_a_report: Callable[[str], bool]) -> None:
    """Refuse a path if writing there would overwrite anything but an earlier report."""
    if path and os.path.isdir(path):
        raise CannotRun(f"--{flag}: {path} is a folder; name a file")
    if path and os.path.isfile(path) and os.path.getsize(path) and not is_a_report(path):
        raise CannotRun(f"--{flag}: {path} exists and is no {kind}; name another file")


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a number above 0, not {text}")
    return float(text)


def parse_run(arguments: Sequence[str], program: str) -> Options:
    parser = Parser(program, EXAMPLES, EPILOG)
    parser.set_defaults(command=(), function=(), ignore=(), known=None, json=None, accept=False)  # of watch
    add = parser.add_argument
    add("--suite", metavar="FILE", help="default: the transfer experiment's cases.json")
    names = "baseline, corrected, reject-all, FILE.py:FUNCTION or module:FUNCTION"
    add("--implementation", metavar="NAME", help=names)
    add("--gate", metavar="GATE", choices=list(map(str, Gate)), default="faults", help="default: faults")
    which = "all (default), positive, negative, or ids with commas"
    add("--cases", metavar="WHICH", default="all", help=which)
    add("--json", dest="prints_json", action="store_true", help="print one JSON object in place of text")
    add("--only", metavar="TRIAL", help="replay one trial, named as in a report")
    add("--keep", metavar="DIR", help="save that trial's folder, or each finding's")
    given = parser.options(arguments, "for one call (default: 10); six times that for the setup or an import")
    if (keep := given.keep) and os.path.lexists(keep) and (not os.path.isdir(keep) or os.listdir(keep)):
        raise CannotRun(f"{given.keep} exists and is not an empty folder; choose another with --keep DIR")
    return given


def parse_watch(arguments: Sequence[str]) -> Options:
    parser = Parser("effectgate watch", WATCH_EXAMPLES, WATCH_EPILOG)
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.set_defaults(suite=None, implementation=None, only=None, prints_json=False)  # of run
    add = parser.add_argument
    calls = "sweep the calls of this function, as well as requests and commands; may be repeated"
    add("--function", metavar="MODULE:NAME", action="append", default=[], help=calls)
    add("--ignore", metavar="NAME", action="append", default=[], help="a TABLE or TABLE.COLUMN to leave out")
    add("--accept", action="store_true", help="record what is found, so that later only new findings fail")
    add("--known", metavar="FILE", help=f"the file of accepted findings (default: {KNOWN_FILE})")
    add("--verbose", action="store_true", help="also list passing calls, known findings and masked columns")
    add("--json", metavar="FILE", help="also write the report as JSON")
    add("command", nargs=argparse.REMAINDER, help="such as pytest, or python manage.py test")
    given = parser.options(arguments, "for one call in a trial (default: 10)")
    if sys.platform != "linux" or sys.version_info < (3, 11):
        raise CannotRun(f"{WATCH_NEEDS}; here, write a suite for effectgate run")
    if not (command := given.command[given.command[:1] == ["--"] :]):
        parser.error("name the command that runs your tests, as in: effectgate watch -- pytest")
    for function in given.function:
        module, _, name = function.partition(":")
        if module.endswith(".py") or not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
            parser.error(f"argument --function: must be like shop.orders:place, not {function!r}")
    _check_target("json", given.json, "JSON report", json.is_a_report)
    if given.known and not given.accept and not os.path.lexists(given.known):
        raise CannotRun(f"--known: there is no file {given.known}; check the path, or make it with --accept")
    given.function, given.command = list(dict.fromkeys(given.function)), command
    return given
