"""A throwaway project, and the commands run on it."""

import importlib.util
import io
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import unittest
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from effectgate.cli import run_command
from effectgate.launch import command_for
from reproduce import SOURCES, default_environment

KIT = Path(__file__).resolve().parent.parent


# A shell's background job ignores Ctrl-C, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each trial waits for a commit to reach the disk. Files in memory have the same locks, and no wait.
TEMPORARY = (
    "/dev/shm" if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2**28 else None
)

PAGES = {path: path.read_text(encoding="utf-8") for path in [KIT / "README.md", *KIT.glob("docs/*.md")]}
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
def save(db, note="x"):
    try:
        with db:
            return db.execute("INSERT INTO orders (note) VALUES (?)", [note]).lastrowid
    except sqlite3.Error:
        return None
"""
ATOMIC = "def act(db): both(db)"
TORN = """
def act(db):
    with db:
        db.execute(TAKE)
    with db:
        db.execute(NOTE)
"""
COUNTER = """
def act(db):
    with db:
        %s
        (quantity,) = db.execute("SELECT quantity FROM stock").fetchone()
        db.execute("UPDATE stock SET quantity = ?", (quantity + 1,))
"""
MAIL = """
def send(*words): raise AssertionError("the real one was called")
def quietly(*words):
    try: send(*words)
    except ConnectionError: pass
"""
OUTSIDE = {"app.send": None}
# A row that names a file, and a log beside it.
PHOTO = f"""
def start(path):
    db = sqlite3.connect(path)
    db.executescript({";".join(SCHEMA)!r} + "; INSERT INTO orders VALUES (7, 'photos/old.png')")
    db.close()
    os.mkdir("photos")
    for name in ("photos/old.png", "app.log"): put(name, "first")
def put(name, text, mode="w"):
    with open(name, mode) as file: file.write(text)
"""
LIBRARIES = (
    "aiosqlite click django fastapi flask greenlet httpx peewee requests sqlalchemy sqlite_utils tenacity"
    " pytest typer falcon flask_sqlalchemy ninja rest_framework webtest wtforms xdist"
)
HAS_LIBRARIES = all(map(importlib.util.find_spec, LIBRARIES.split()))
needs_libraries = unittest.skipUnless(HAS_LIBRARIES, "needs tests/specimens/libraries/requirements.txt")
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


def without_progress(stderr):
    """Whether a run lasts long enough to report its progress depends on the machine."""
    return re.sub(r"(?m)^progress: .*\n", "", stderr)


def forget_bytecode(path):
    """Python takes a source of the same size, saved within the same second, for unchanged."""
    shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)


class ProjectTest(unittest.TestCase):
    environment = ()
    # Nothing that is installed may matter, and a .pth file can double the time that a worker takes to start.
    python_flags = ("-S",)
    temporary = TEMPORARY

    def setUp(self):
        self.root = Path(self.enter(tempfile.TemporaryDirectory(dir=self.temporary))).resolve()
        self.folder, self.scratch = self.root / "project", self.root / "scratch"
        self.folder.mkdir()
        self.scratch.mkdir()
        self.env = default_environment() | {"TMPDIR": str(self.scratch)} | dict(self.environment)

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

    def install(self, name, text):
        """A module as pip would have put it, outside the project."""
        self.write(f"../site-packages/{name}", text)
        self.env["PYTHONPATH"] = str(self.root / "site-packages")

    def line_of(self, text):
        lines = (self.folder / "app.py").read_text(encoding="utf-8").splitlines()
        return f"app.py:{max(n for n, line in enumerate(lines, 1) if text in line)}"

    def execute(self, command, cwd=None, **environment):
        """A list of words, or a line for the system's shell."""
        done = subprocess.run(
            command,
            shell=isinstance(command, str),
            cwd=cwd or self.folder,
            env=self.env | environment,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        return self.finished(command, done.returncode, done.stdout, done.stderr)

    def finished(self, command, status, stdout, stderr):
        self.whole_stderr = stderr
        return subprocess.CompletedProcess(command, status, stdout, without_progress(stderr))

    def python(self, *arguments, cwd=None, **environment):
        return self.execute([sys.executable, *self.python_flags, *map(str, arguments)], cwd, **environment)

    def replay(self, report, more):
        """Paste the report's one replay line into a shell."""
        (command,) = [line.split(None, 1)[1] for line in report.splitlines() if line.startswith("  replay")]
        return self.execute(f"{command} {more}")

    def command(self, *arguments, cwd=None):
        """The tool as run_cases.py starts it, but in this process. Its workers are real."""
        out, err, earlier = io.StringIO(), io.StringIO(), os.getcwd()
        os.chdir(cwd or self.folder)
        try:
            with (
                mock.patch.dict(os.environ, self.env, clear=True),
                mock.patch.object(tempfile, "tempdir", None),
                mock.patch("effectgate.runner.worker_handle.command_for", self.worker_command),
                redirect_stdout(out),
                redirect_stderr(err),
            ):
                status = run_command(list(map(str, arguments)), script=str(KIT / "run_cases.py"))
        finally:
            os.chdir(earlier)
        return self.finished(arguments, status, out.getvalue(), err.getvalue())

    def worker_command(self, module):
        python, *words = command_for(module)
        return [python, *self.python_flags, *words]

    def run_cases(self, *arguments):
        return self.command("--suite", "suite.json", *arguments)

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

    def assert_needs_the_lock(self, code, **suite):
        self.assert_passes(code % 'db.execute("BEGIN IMMEDIATE")', "races", **suite)
        return self.assert_finds("race", code % "pass", "races", **suite)

    def assert_doubts(self, words, code, *arguments, gate="faults", **suite):
        self.project(code, **suite)
        report = self.report(3, *arguments, gate=gate)
        self.assertIn(words, doubts(report))
        self.assertEqual(findings(report), [])

    def assert_refused(self, done, *words):
        self.assertEqual((done.returncode, done.stdout), (2, ""), done.stderr)
        self.assertRegex(done.stderr, r"\Aerror: [^\n]+\n(  (traceback|printed) (?s:.*))?\Z")
        self.assertNotIn("effectgate itself", done.stderr)
        for word in words:
            self.assertIn(word, done.stderr.partition("\n")[0])

    def copy_kit(self):
        """Put the experiment's five files into the project's folder, where a test may damage them."""
        for name in SOURCES:
            shutil.copyfile(KIT / name, self.folder / name)

    def copy_tool(self):
        shutil.copytree(KIT / "effectgate", self.folder / "effectgate")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        self.assertIn(old, text)
        (self.folder / name).write_text(text.replace(old, new, 1), encoding="utf-8")
        forget_bytecode(self.folder / name)
