"""A throwaway project, and the kit's commands run on it as a user would run them."""

import importlib.util
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import unittest
from contextlib import closing
from pathlib import Path

KIT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(KIT))

SCHEMA = [
    "CREATE TABLE stock (sku TEXT PRIMARY KEY, quantity INTEGER)",
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, note)",
    "INSERT INTO stock VALUES ('tea', 10)",
]
PRELUDE = """\
import os, sqlite3, sys, time
TAKE = "UPDATE stock SET quantity = quantity - 1"
NOTE = "INSERT INTO orders (note) VALUES ('x')"
def both(db):
    with db:
        db.execute(TAKE)
        db.execute(NOTE)
"""
ATOMIC = "def act(db): both(db)"
TORN = """
def act(db):
    with db:
        db.execute(TAKE)
    with db:
        db.execute(NOTE)
"""
linux_only = unittest.skipUnless(sys.platform == "linux", "needs Linux")


def findings(report):
    return [finding for case in report["cases"] for finding in case["findings"]]


def verdicts(report):
    return {finding["verdict"] for finding in findings(report)}


def doubts(report):
    return " ".join(doubt["reason"] for case in report["cases"] for doubt in case["inconclusive"])


def rows(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def forget_bytecode(path):
    """Python takes a source of the same size, saved within the same second, for unchanged."""
    Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)


class ProjectTest(unittest.TestCase):
    environment = ()

    def setUp(self):
        self.root = Path(self.enter(tempfile.TemporaryDirectory())).resolve()
        self.folder, self.scratch = self.root / "project", self.root / "scratch"
        self.folder.mkdir()
        self.scratch.mkdir()
        self.env = os.environ | {"TMPDIR": str(self.scratch)} | dict(self.environment)

    def tearDown(self):
        self.assertEqual(os.listdir(self.scratch), [], "a scratch folder was left behind")

    def enter(self, manager):
        self.addCleanup(manager.__exit__, None, None, None)
        return manager.__enter__()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        forget_bytecode(path)
        return path

    def project(self, code, **suite):
        self.write("app.py", PRELUDE + textwrap.dedent(code))
        defaults = {"implementation": "app.py:act", "setup": SCHEMA, "cases": [{"id": "one"}]}
        self.write("suite.json", json.dumps(defaults | suite))

    def line_of(self, text):
        lines = (self.folder / "app.py").read_text(encoding="utf-8").splitlines()
        return f"app.py:{max(n for n, line in enumerate(lines, 1) if text in line)}"

    def python(self, *arguments, cwd=None, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd or self.folder,
            env=self.env | environment,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )

    def run_cases(self, *arguments, **environment):
        return self.python(KIT / "run_cases.py", "--suite", "suite.json", *arguments, **environment)

    def report(self, status, *arguments, gate="faults"):
        done = self.run_cases("--json", "--gate", gate, *arguments)
        self.assertEqual((done.returncode, done.stderr), (status, ""), done.stdout[-3000:])
        return json.loads(done.stdout)

    def assert_passes(self, code, gate="faults", **suite):
        self.project(code, **suite)
        return self.report(0, gate=gate)

    def assert_finds(self, verdict, code, gate="faults", **suite):
        self.project(code, **suite)
        report = self.report(1, gate=gate)
        self.assertIn(verdict, verdicts(report))
        return next(finding for finding in findings(report) if finding["verdict"] == verdict)

    def assert_doubts(self, words, code, *arguments, gate="faults", **suite):
        self.project(code, **suite)
        report = self.report(3, *arguments, gate=gate)
        self.assertIn(words, doubts(report))
        self.assertEqual(findings(report), [])

    def assert_refused(self, done, *words):
        self.assertEqual((done.returncode, done.stdout), (2, ""), done.stderr)
        self.assertRegex(done.stderr, r"\Aerror: [^\n]+\n\Z")
        self.assertNotIn("effectgate itself", done.stderr)
        for word in words:
            self.assertIn(word, done.stderr)

    def copy_kit(self):
        """Make the project's folder a copy of the kit, which a test may then damage."""
        for path in [*KIT.glob("*.py"), *KIT.glob("*.json")]:
            shutil.copyfile(path, self.folder / path.name)
        shutil.copytree(KIT / "effectgate", self.folder / "effectgate", ignore=lambda *_: ["__pycache__"])

    def edit(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        self.assertIn(old, text)
        (self.folder / name).write_text(text.replace(old, new, 1), encoding="utf-8")
        forget_bytecode(self.folder / name)
