"""Run the transfer experiment, and keep the evidence.

Four children run the same cases. Exit 0 means that each gave exactly the expected result: the
defect was reproduced, the fix holds, and rejecting everything does not pass.
"""

import argparse
import contextlib
import gc
import hashlib
import json
import math
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

HERE = Path(__file__).resolve().parent
REPRODUCED, NOT_REPRODUCED, CANNOT_RUN, INTERRUPTED = 0, 1, 2, 130
SUMMARY = "reproduction-summary.json"
# The result rests on these files and on Python, and on nothing else.
SOURCES = ("cases.json", "contract.json", "reproduce.py", "run_cases.py", "transfer.py")
EXAMPLES = """\
examples:
  {0}
      run the experiment, and write the evidence to rerun-output/
  {0} --compare rerun-output
      compare that run with the recorded one
  {0} --verify
      check the checksums of this copy
"""
EPILOG = "exit status: 0 reproduced, same or intact; 1 not so; 2 could not run"

LOST_DEBITS = {"missing-destination": "unknown_destination", "failure-after-debit": "processing_failed"}
AFTER_LOST_DEBIT = {"accounts": [["alice", 8000], ["bob", 2500]], "transfers": []}
UNTOUCHED = {"accounts": [["alice", 10000], ["bob", 2500]], "transfers": []}

Json = Any


class CannotRun(Exception):
    """Ends the run with exit 2. The text is one line, with the cause and the remedy."""


class Child(NamedTuple):
    name: str
    arguments: str
    passed: int
    failed: int
    exit: int


CHILDREN = (
    Child("baseline-response", "--implementation baseline --gate response", 7, 0, 0),
    Child("baseline-effects", "--implementation baseline --gate effects", 5, 2, 1),
    Child("corrected-effects", "--implementation corrected --gate effects", 7, 0, 0),
    Child("reject-all-positive", "--implementation reject-all --gate effects --cases positive", 0, 2, 1),
)


def problems_with(child: Child, status: int | None, report: Json) -> Iterator[str]:
    """A crash exits 1 as well, so the status and the counts are only the beginning."""
    found = (report["passed"], report["failed"], status)
    if found != (child.passed, child.failed, child.exit) or report["inconclusive"]:
        yield (
            f"expected {child.passed} passed, {child.failed} failed and exit {child.exit}, "
            "but got {} passed, {} failed and exit {}".format(*found)
        )
    cases = {case["id"]: case for case in report["cases"]}
    failed = {name: case for name, case in cases.items() if case["findings"]}
    if child.name == "baseline-effects":
        if failed.keys() != LOST_DEBITS.keys():
            yield f"{list(LOST_DEBITS)} must fail, but the cases that failed are {list(failed)}"
        for name, reason in LOST_DEBITS.items():
            if name in failed:
                yield from check_rejection(failed[name], reason, AFTER_LOST_DEBIT)
    elif child.name == "reject-all-positive":
        for case in cases.values():
            yield from check_rejection(case, "processing_failed", UNTOUCHED)
    else:
        for name, case in failed.items():
            yield f"{name} must pass, but {case['findings'][0]['message']}"
    if child.name == "corrected-effects" and not shows_rollback(cases["failure-after-debit"]["trace"]):
        yield "failure-after-debit must show a debit in a transaction, the CHECK error, ROLLBACK"


def check_rejection(case: Json, reason: str, rows: Json) -> Iterator[str]:
    if case["reply"] != {"returned": {"status": "rejected", "reason": reason}}:
        yield f"{case['id']} must be rejected with {reason}, but got {json.dumps(case['reply'])}"
    if json.dumps(case["reopened"], sort_keys=True) != json.dumps(rows, sort_keys=True):
        yield f"{case['id']} must leave {json.dumps(rows)}, but left {json.dumps(case['reopened'])}"


def shows_rollback(trace: Json) -> bool:
    return any(
        debit["sql"].startswith("UPDATE accounts")
        and debit["in_transaction"]
        and "CHECK constraint failed" in error.get("error", "")
        and error["rows"] == AFTER_LOST_DEBIT
        and rollback["sql"] == "ROLLBACK"
        for debit, error, rollback in zip(trace, trace[1:], trace[2:])
    )


class Run:
    """One child process. Its output goes straight to its two files."""

    def __init__(self, child: Child, folder: Path, scratch: str) -> None:
        self.child = child
        self.stdout, self.stderr = folder / f"{child.name}.stdout", folder / f"{child.name}.stderr"
        # -S, since nothing that is installed may matter.
        self.arguments = ["-S", "run_cases.py", *child.arguments.split(), "--json"]
        self.started = self.finished = now()
        self.hung = False
        with open(self.stdout, "xb") as stdout, open(self.stderr, "xb") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, *self.arguments],
                cwd=HERE,
                env=default_environment() | {"TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self.waiter = threading.Thread(target=self._wait)
        self.waiter.start()

    def _wait(self) -> None:
        self.process.wait()
        self.finished = now()

    def stop(self) -> None:
        if self.process.returncode is None:
            self.hung = True
            self.process.kill()
        self.waiter.join()

    def last_words(self) -> list[str]:
        text = self.stderr.read_text(encoding="utf-8", errors="replace")
        return text.replace(f"{HERE}{os.sep}", "").splitlines()[-1:]

    def summary(self, timeout: float) -> dict[str, Json]:
        child, status = self.child, self.process.returncode
        observed = {"passed": None, "failed": None, "exit": status}
        try:
            report = json.loads(self.stdout.read_bytes())
            problems = list(problems_with(child, status, report))
            observed |= {"passed": report["passed"], "failed": report["failed"]}
        except (ValueError, LookupError, TypeError, AttributeError):
            how = f"died from signal {-status}" if status < 0 else f"exited with {status}"
            problems = [": ".join([f"it {how} and printed no report that can be read", *self.last_words()])]
        if self.hung:
            problems = [f"it hung: it did not finish in {timeout:g} s, and was stopped"]
        return {
            "name": child.name,
            "command": ["python3", *self.arguments],
            "started_utc": self.started,
            "finished_utc": self.finished,
            "expected": {"passed": child.passed, "failed": child.failed, "exit": child.exit},
            "observed": observed,
            "problems": problems,
        }


def default_environment() -> dict[str, str]:
    """This one, less the variables that change how Python behaves."""
    return {k: v for k, v in os.environ.items() if not k.startswith("PYTHON") or k == "PYTHONHOME"}


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_json(path: Path) -> Json:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise CannotRun(f"{path} is not JSON ({error}); restore it") from None


def write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8", newline="\n")


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Take an unused folder, and give it back if the experiment does not get to a result."""
    existed, remedy = folder.is_dir(), "choose another with --output-dir DIR"
    if os.path.lexists(folder) and not (existed and not any(folder.iterdir())):
        raise CannotRun(f"{folder} exists and is not an empty folder; {remedy}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SUMMARY).touch(exist_ok=False)  # of two runs, only one can create it
    except OSError as error:
        raise CannotRun(f"{folder}: {error.strerror}; {remedy}") from None
    try:
        yield
    except BaseException:
        names = [f"{child.name}.{stream}" for child in CHILDREN for stream in ("stdout", "stderr")]
        with contextlib.suppress(OSError):
            for name in [*names, SUMMARY]:
                (folder / name).unlink(missing_ok=True)
            if not existed:
                folder.rmdir()
        raise


def run_children(folder: Path, timeout: float) -> list[Run]:
    runs: list[Run] = []
    deadline = time.monotonic() + timeout
    # The children's databases go here, so that they are removed even if a child is killed.
    with scratch_folder() as scratch:
        try:
            for child in CHILDREN:
                runs.append(Run(child, folder, scratch))
            for run in runs:
                run.waiter.join(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
        finally:
            for run in runs:
                run.stop()
    refusals = ["".join(run.last_words()) for run in runs if run.process.returncode == CANNOT_RUN]
    for refusal in refusals:
        # Space may run out for one child alone, and that says nothing of the experiment.
        if refusal.startswith("error: ") and (len(refusals) == len(runs) or "TMPDIR" in refusal):
            raise CannotRun(refusal.removeprefix("error: "))
    return runs


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    named = os.environ.get("TMPDIR", "")
    try:
        return tempfile.TemporaryDirectory(prefix="effectgate-", dir=named if os.path.isdir(named) else None)
    except OSError as error:
        raise CannotRun(
            f"no temporary folder can be made ({error.strerror}); set TMPDIR to another"
        ) from None


def reproduce(folder: Path, timeout: float) -> Json:
    """Run the experiment into `folder`, and return its summary."""
    started = now()
    contract_id = read_json(HERE / "contract.json")["contract_id"]
    sources = {name: sha256(HERE / name) for name in SOURCES}
    with claimed(folder):
        children = [run.summary(timeout) for run in run_children(folder, timeout)]
        summary = {
            "format": 1,
            "reproduced": not any(child["problems"] for child in children),
            "contract_id": contract_id,
            "started_utc": started,
            "finished_utc": now(),
            "python_version": sys.version.split()[0],
            "sqlite_version": sqlite3.sqlite_version,
            "autocommit_pinned": sys.version_info >= (3, 12),
            "sources": sources,
            "children": children,
        }
        write_json(folder / SUMMARY, summary)
    return summary


def describe(summary: Json, folder: Path) -> Iterator[str]:
    yield f"{'child':<21}passed  failed  exit"
    for child in summary["children"]:
        passed, failed, status = ("-" if n is None else n for n in child["observed"].values())
        remark = "NOT as expected" if child["problems"] else "as expected"
        yield f"{child['name']:<21}{passed:>6}  {failed:>6}  {status:>4}  {remark}"
    yield ""
    if summary["reproduced"]:
        yield "The baseline's replies are all right, and twice it kept the money:"
        for case in read_json(folder / "baseline-effects.stdout")["cases"]:
            if case["findings"]:
                change = case["changes"]["accounts"]
                (name, before), (_, after) = change["removed"][0], change["added"][0]
                where = case["findings"][0]["committed_at"]
                yield f"  {case['id']}: rejected, but {name} {before} -> {after} at {where}"
        yield ""
        yield "Success means that the defect was reproduced, not that the baseline is fine."
    else:
        yield "The experiment was NOT reproduced:"
        for child in summary["children"]:
            yield from (f"  {child['name']}: {problem}" for problem in child["problems"])


def printable(line: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def show(lines: Iterable[str]) -> None:
    text = "".join(f"{printable(line)}\n" for line in lines)
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))


def complain(error: Exception) -> int:
    cause = "" if isinstance(error, (CannotRun, OSError)) else f"{type(error).__name__}: "
    print(printable(f"error: {cause}{error}"), file=sys.stderr)
    return CANNOT_RUN


class Parser(argparse.ArgumentParser):
    """Its help starts with examples, and its errors are one line."""

    def __init__(self, program: str, examples: str) -> None:
        super().__init__(program, epilog=EPILOG, allow_abbrev=False)
        self.examples = examples.format(program)

    def format_help(self) -> str:
        return f"{self.examples}\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        raise CannotRun(f"{message}; see --help")


def parse(arguments: Sequence[str], program: str) -> argparse.Namespace:
    parser = Parser(program, EXAMPLES)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--output-dir", metavar="DIR", default="rerun-output", help="must be absent or empty")
    add("--verify", action="store_true", help="check SHA256SUMS and the recorded run; runs no case")
    add("--compare", metavar="DIR", help="compare a rerun with observed/; runs no case")
    limit = "when a child counts as hung (default: 30)"
    parser.add_argument("--timeout", metavar="SECONDS", type=float, default=30, help=limit)
    given = parser.parse_args(arguments)
    if not 0 < given.timeout < math.inf:
        parser.error(f"argument --timeout: must be a number above 0, not {given.timeout:g}")
    if not given.output_dir:
        parser.error("argument --output-dir: must not be empty")
    return given


def ask_evidence(option: str) -> int:
    """evidence.py builds on this script, so it is run from here and never imported."""
    if not (HERE / "evidence.py").is_file():
        raise CannotRun("that needs evidence.py and observed/ beside this script; use a whole copy")
    return subprocess.call([sys.executable, "-B", HERE / "evidence.py", option], env=default_environment())


def main(arguments: Sequence[str], program: str = "python3 reproduce.py") -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the clean-up still runs
    try:
        given = parse(arguments, program)
        if given.verify or given.compare is not None:
            return ask_evidence("--verify" if given.verify else f"--compare={given.compare}")
        folder = Path(given.output_dir)
        summary = reproduce(folder, given.timeout)
        show([*describe(summary, folder), f"The evidence is in {folder}"])
        return REPRODUCED if summary["reproduced"] else NOT_REPRODUCED
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:  # Python's own status for a crash is 1, which would read as a result
        return complain(error)


if __name__ == "__main__":
    gc.freeze()  # Python then exits without searching its modules for garbage, a tenth of this run
    sys.exit(main(sys.argv[1:]))
