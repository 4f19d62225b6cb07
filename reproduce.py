"""Run the transfer experiment, and keep the evidence.

Four children run the same cases. Exit 0 means that each gave exactly the expected result: the
defect was reproduced, the fix holds, and refusing everything does not pass.
"""

import contextlib
import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from effectgate.trials import folders
from effectgate import terminal
from effectgate.values import KIT, CannotRun, Json

REPRODUCED, NOT_REPRODUCED, CANNOT_RUN, INTERRUPTED = 0, 1, 2, 130
SUMMARY = "reproduction-summary.json"
# Every file of the kit that this script or a child loads.
SOURCES = ["cases.json", "contract.json", "reproduce.py", "run_cases.py", "transfer.py"]
EXAMPLES = """\
examples:
  {0}
      run the experiment, and write the evidence to rerun-output/
  {0} --compare rerun-output
      hold that run against the recorded one
  {0} --verify
      check the checksums of this copy of the kit
"""
EPILOG = "exit status: 0 reproduced, same or intact; 1 not so; 2 could not run"

LOST_DEBITS = {"missing-destination": "unknown_destination", "failure-after-debit": "processing_failed"}
AFTER_LOST_DEBIT = {"accounts": [["alice", 8000], ["bob", 2500]], "transfers": []}
UNTOUCHED = {"accounts": [["alice", 10000], ["bob", 2500]], "transfers": []}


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

    def __init__(self, child: Child, folder: str, scratch: str) -> None:
        self.child, self.stem = child, os.path.join(folder, child.name)
        # -S, since nothing that is installed may matter.
        self.arguments = ["-S", "run_cases.py", *child.arguments.split(), "--json"]
        noisy = ("PYTHONWARNINGS", "PYTHONDEVMODE", "PYTHONIOENCODING", "PYTHONSAFEPATH", "PYTHONPATH")
        environment = {name: value for name, value in os.environ.items() if name not in noisy}
        # With the hash seed fixed already, a child can fork its worker.
        environment |= {"PYTHONHASHSEED": "0", "TMPDIR": scratch}
        self.started = self.finished = now()
        self.hung = False
        with open(self.stem + ".stdout", "xb") as out, open(self.stem + ".stderr", "xb") as err:
            self.process = subprocess.Popen(
                [sys.executable, *self.arguments],
                cwd=KIT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        self.waiter = threading.Thread(target=self._wait)
        self.waiter.start()

    def _wait(self) -> None:
        self.process.wait()
        self.finished = now()

    def stop(self) -> None:
        """Ask first, so that the child can end its own workers."""
        for end in (self.process.terminate, self.process.kill):
            if self.process.returncode is None:
                self.hung = True
                end()
                self.waiter.join(3)

    def output(self, stream: str) -> str:
        with open(f"{self.stem}.{stream}", encoding="utf-8", errors="replace") as file:
            return file.read()

    def summary(self, timeout: float) -> dict[str, Json]:
        child, status = self.child, self.process.returncode
        observed = {"passed": None, "failed": None, "exit": status}
        try:
            report = json.loads(self.output("stdout"))
            problems = list(problems_with(child, status, report))
            observed |= {"passed": report["passed"], "failed": report["failed"]}
        except (ValueError, LookupError, TypeError, AttributeError):
            how = f"died from signal {-status}" if status < 0 else f"exited with {status}"
            last_words = self.output("stderr").replace(KIT + os.sep, "").splitlines()[-1:]
            problems = [": ".join([f"it {how} and printed no report that can be read", *last_words])]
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


def now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 10**6, 1000)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{milliseconds:03}Z"


def sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def read_json(path: str) -> Json:
    with open(path, "rb") as file:
        try:
            return json.loads(file.read())
        except ValueError as error:
            raise CannotRun(f"{path} is not JSON ({error}); restore it") from None


def write_json(path: str, value: Json) -> None:
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.write(json.dumps(value, indent=2) + "\n")


@contextlib.contextmanager
def claimed(folder: str) -> Iterator[None]:
    """Take an unused folder, and give it back if the experiment does not get to a result."""
    terminal.require_unused(folder, "--output-dir")
    existed = os.path.isdir(folder)
    try:
        os.makedirs(folder, exist_ok=True)
        open(os.path.join(folder, SUMMARY), "x").close()  # of two runs, only one can create it
    except OSError as error:
        raise CannotRun(f"{folder}: {error.strerror}; choose another with --output-dir DIR") from None
    try:
        yield
    except BaseException:
        names = [f"{child.name}.{stream}" for child in CHILDREN for stream in ("stdout", "stderr")]
        for name in [*names, SUMMARY]:
            with contextlib.suppress(OSError):
                os.remove(os.path.join(folder, name))
        if not existed:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        raise


def run_children(folder: str, timeout: float) -> list[Run]:
    runs: list[Run] = []
    deadline = time.monotonic() + timeout
    scratch = folders.scratch_path()  # for the children's databases, even if a child is killed
    os.mkdir(scratch, 0o700)
    try:
        for child in CHILDREN:
            runs.append(Run(child, folder, scratch))
        for run in runs:
            run.waiter.join(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
    finally:
        for run in runs:
            run.stop()
        folders.remove(scratch)
    complaints = [run.output("stderr") for run in runs if run.process.returncode == CANNOT_RUN]
    if len(complaints) == len(runs) and complaints[0].startswith("error: "):
        raise CannotRun(complaints[0].removeprefix("error: ").strip())
    return runs


def reproduce(folder: str, timeout: float) -> Json:
    """Run the experiment into `folder`, and return its summary."""
    started = now()
    contract = read_json(os.path.join(KIT, "contract.json"))
    sources = {name: sha256(os.path.join(KIT, name)) for name in SOURCES}
    with claimed(folder):
        children = [run.summary(timeout) for run in run_children(folder, timeout)]
        summary = {
            "format": 1,
            "reproduced": not any(child["problems"] for child in children),
            "contract_id": contract["contract_id"],
            "started_utc": started,
            "finished_utc": now(),
            "python_version": sys.version.split()[0],
            "sqlite_version": sqlite3.sqlite_version,
            "autocommit_pinned": sys.version_info >= (3, 12),
            "sources": sources,
            "children": children,
        }
        write_json(os.path.join(folder, SUMMARY), summary)
    return summary


def describe(summary: Json, folder: str) -> Iterator[str]:
    yield f"{'child':<21}passed  failed  exit"
    for child in summary["children"]:
        passed, failed, status = ("-" if n is None else n for n in child["observed"].values())
        remark = "NOT as expected" if child["problems"] else "as expected"
        yield f"{child['name']:<21}{passed:>6}  {failed:>6}  {status:>4}  {remark}"
    yield ""
    if summary["reproduced"]:
        yield "The baseline's replies are all right, and twice it kept the money:"
        for case in read_json(os.path.join(folder, "baseline-effects.stdout"))["cases"]:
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
    yield f"The evidence is in {folder}"


def main(arguments: Sequence[str], program: str = "python3 reproduce.py") -> int:
    terminal.prepare()
    parser = terminal.Parser(program, EXAMPLES, EPILOG)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--output-dir", metavar="DIR", default="rerun-output", help="must be absent or empty")
    add("--verify", action="store_true", help="check SHA256SUMS and the recorded run; runs nothing")
    add("--compare", metavar="DIR", help="hold a rerun against observed/; runs nothing")
    limit = "when a child counts as hung (default: 30)"
    parser.add_argument("--timeout", metavar="SECONDS", type=terminal.seconds, default=30, help=limit)
    try:
        given = parser.parse_args(arguments)
        if given.verify or given.compare is not None:
            import evidence

            holds, lines = evidence.verify() if given.verify else evidence.compare(given.compare)
        else:
            summary = reproduce(given.output_dir, given.timeout)
            holds, lines = summary["reproduced"], list(describe(summary, given.output_dir))
        terminal.show("\n".join(map(terminal.printable, lines)))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        terminal.complain(error)
        return CANNOT_RUN
    return REPRODUCED if holds else NOT_REPRODUCED


if __name__ == "__main__":
    terminal.leave(main(sys.argv[1:]))
