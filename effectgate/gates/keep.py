"""What --keep saves: the folder that a trial left, and the start."""

import json
import os

from effectgate.gates.pipeline import check
from effectgate.model.finding import Report
from effectgate.runner import folders
from effectgate.runner.runner import Runner
from effectgate.snapshot import files
from effectgate.suite.reader import Suite
from effectgate.suite.trial_names import replaying


def each_finding(runner: Runner, suite: Suite, report: Report, folder: str) -> None:
    names = [finding.trial for result in report.results for finding in result.judgement.findings]
    for number, name in enumerate(dict.fromkeys(names), 1):
        plain = "".join(c if c.isalnum() else "-" for c in str(name))[:50]
        keeping = runner._replace(kept={name: os.path.join(folder, f"{number}-{plain}")})
        check(keeping, suite.cases, replaying(name, suite, report.gate))


def start(runner: Runner, folder: str) -> str | None:
    """Save the start if it has a database, and say how to use it."""
    if not files.databases(source := runner.start.import_source):
        return None
    target = os.path.join(folder, "start")
    while os.path.lexists(target):  # the trial has left a file of that name
        target += "_"
    folders.refill(target, source)
    # A suite's paths are relative to its folder. On Windows a relative path can't reach another drive.
    path, base = os.path.realpath(target), runner.program.folders[0]
    if os.path.splitdrive(path)[0] == os.path.splitdrive(base)[0]:
        path = os.path.relpath(path, base)
    line = json.dumps(path.replace(os.sep, "/"), ensure_ascii=False)
    return f'the start is saved too; to skip the setup next time, put this in the suite: "setup": {line}'
