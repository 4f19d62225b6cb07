"""A fault runs as a branch of one clean run, and a kill is read from another. Neither changes a result."""

import os
import sqlite3
from contextlib import closing
from unittest import mock

from effectgate.runner.runner import Runner
from tests import handlers
from tests.support import ATOMIC, SCHEMA, TORN, ProjectTest, findings, linux_only

INSERT = '"INSERT INTO orders (note) VALUES (?)"'
RETRIED = """
def act(db):
    %s
    for is_last in (False, True):
        try: return work(db)
        except sqlite3.OperationalError:
            db.rollback()
            if is_last: raise
"""


@linux_only
class BranchTest(ProjectTest):
    def runs_from_the_start(self, status, code, **suite):
        """How many trials under a fault were no branch. The findings must be those of the full sweep."""
        self.project(code, **suite)
        with mock.patch.object(Runner, "run", autospec=True, side_effect=Runner.run) as run:
            found = [finding["accept"] for finding in findings(self.report(status))]
        with handlers.every_trial():
            self.assertCountEqual(found, [finding["accept"] for finding in findings(self.report(status))])
        return sum(call.args[3].fault is not None for call in run.call_args_list)

    def test_in_each_journal_mode(self):
        for mode in ("DELETE", "TRUNCATE", "PERSIST", "MEMORY", "WAL"):
            with self.subTest(mode):
                connection = {"pragmas": {"journal_mode": mode}}
                self.assertEqual(self.runs_from_the_start(1, TORN, connection=connection), 0)
                code = f"def work(db): both(db); db.close()\n{RETRIED % 'pass'}"
                self.assertEqual(self.runs_from_the_start(0, code, connection=connection), 0)

    def test_each_branch_finds_the_files_as_they_were(self):
        code = """
            import tempfile
            def act(db):
                with open("in.txt", "w") as file: file.write("abcdef")
                named, unnamed = open("in.txt", "rb", 0), tempfile.TemporaryFile(buffering=0)
                unnamed.write(b"0"), named.read(1)
                for _ in range(99):
                    try: db.execute("SELECT * FROM stock").fetchall(); break
                    except sqlite3.Error: pass
                os.mkdir("new"), os.pwrite(unnamed.fileno(), os.pread(unnamed.fileno(), 9, 0) + b"1", 0)
                note = named.read(2) + os.pread(unnamed.fileno(), 9, 0)
                while not save(db, note): pass
        """
        self.assertEqual(self.runs_from_the_start(0, code), 0)

    def test_a_branch_that_deletes_an_open_file_spoils_no_other(self):
        code = """
            def act(db):
                draft = open("draft.txt", "wb", 0)
                try: db.execute("SELECT * FROM stock").fetchall()
                except sqlite3.Error: os.remove("draft.txt"); raise
                db.execute("SELECT * FROM orders").fetchall()
                draft.write(b"x")
                with open("draft.txt") as file: note = file.read()
                os.remove("draft.txt")
                for _ in range(2):
                    if save(db, note): return
                raise sqlite3.OperationalError("not saved")
        """
        self.assertGreater(self.runs_from_the_start(0, code), 0)

    def test_the_code_sees_no_fork(self):
        code = """
            import random
            def act(db):
                pid, forks = os.getpid(), []
                os.register_at_fork(after_in_child=lambda: forks.append(1)), random.seed(1)
                while not save(db): pass
                note = str([pid == os.getpid(), forks, random.randrange(99)])
                while not save(db, note): pass
        """
        self.project(code)
        self.assertEqual({fault for each in findings(self.report(1)) for fault in each["faults"]}, {"kill"})

    def test_the_codes_deadline_does_not_run_out_while_a_trunk_waits(self):
        code = """
            import select
            def act(db):
                deadline = time.monotonic() + 1
                try:
                    for _ in range(8): db.execute("SELECT * FROM stock").fetchall()
                except sqlite3.Error: select.select([], [], [], 0.2); raise
                try: both(db)
                except sqlite3.Error:
                    if time.monotonic() > deadline: raise
        """
        self.project(code)
        lost = [each for each in findings(self.report(1, "--jobs", "1")) if each["verdict"] == "lost"]
        self.assertIn("error", {fault for each in lost for fault in each["faults"]})

    def test_a_random_word_is_no_constant_though_branches_share_it(self):
        word = "import random; db.word = ''.join(random.choices('abcdefghijklmnopqrstuvwxyz', k=12))"
        work = f"def work(db):\n with db: db.execute({INSERT}, [db.word]), db.execute(TAKE)\n"
        self.assertGreater(self.runs_from_the_start(0, work + RETRIED % word), 0)

    def test_no_branch_where_a_fork_would_lose_or_share_something(self):
        for first in (
            "import threading; threading.Thread(target=time.sleep, args=[0.05]).start()",
            "pipe = os.pipe()",
            "import signal; signal.alarm(99)",
        ):
            with self.subTest(first):
                self.assertGreater(self.runs_from_the_start(0, f"def act(db): {first}; both(db)"), 5)
        self.assertGreater(self.runs_from_the_start(0, ATOMIC, allow=["files"]), 5)
        self.env["EFFECTGATE_NO_FORK"] = "1"
        self.assertGreater(self.runs_from_the_start(0, ATOMIC), 5)

    def test_a_real_database_that_the_code_reads_is_never_put_back(self):
        with closing(sqlite3.connect(real := self.root / "real.db")) as other:
            other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
            before = [os.stat(f"{real}{end}").st_mtime_ns for end in ("", "-wal")]
            read = f"real = sqlite3.connect('file:{real}?mode=ro', uri=True); real.execute('SELECT * FROM t')"
            self.assertEqual(self.runs_from_the_start(0, f"def act(db): {read}; both(db)"), 0)
            self.assertEqual([os.stat(f"{real}{end}").st_mtime_ns for end in ("", "-wal")], before)


class ReplacedTokenTest(ProjectTest):
    CODE = f"""
        import uuid
        def act(db):
            with db: db.execute({INSERT}, [%s])
            while True:
                try:
                    with db: return bool(db.execute("UPDATE orders SET note = ?", [%s]))
                except sqlite3.OperationalError: pass
    """

    def test_a_kill_between_two_tokens_is_torn_and_its_replay_says_so(self):
        finding = self.assert_finds("torn", self.CODE % (("uuid.uuid4().hex",) * 2))
        self.assertEqual((finding["faults"], finding["accept"]["missing"]), (["kill"], ["orders"]))
        self.assertEqual(findings(self.report(1, "--only", finding["trial"]))[0]["accept"], finding["accept"])

    def test_a_time_a_duration_and_a_volatile_column_may_be_written_twice(self):
        for value in ("time.time()", "time.process_time()"):
            self.assert_passes(self.CODE % (value, value))
        self.assert_passes(self.CODE % (("uuid.uuid4().hex",) * 2), volatile=["orders.note"])


class FaultsOptionTest(ProjectTest):
    SWALLOWS = "def act(db):\n try: both(db)\n except sqlite3.Error: pass"

    def test_it_runs_only_those_columns_and_names_the_rest(self):
        self.project(TORN)
        report = self.report(1, "--faults", "kill, lock")
        self.assertEqual(report["faults_left_out"], ["error", "disk"])
        self.assertEqual(list(report["cases"][0]["grid"][0]["faults"]), ["lock", "kill"])
        self.assertEqual(findings(report)[0]["faults"], ["lock", "kill"])
        self.assertNotIn("faults_left_out", self.report(1))
        self.assertNotIn("faults_left_out", self.report(0, "--faults", "kill", gate="effects"))

    def test_kills_miss_a_bug_in_error_handling_and_the_last_line_says_what_was_left_out(self):
        self.project(self.SWALLOWS)
        done = self.run_cases("--faults", "kill", "--junit", "report.xml")
        self.assertEqual(done.returncode, 0)
        self.assertRegex(done.stdout, r"faults gate without error, lock, disk: 1 passed.*\n\Z")
        self.assertIn("faults left out: error, lock, disk", (self.folder / "report.xml").read_text())

    def test_a_known_finding_is_not_stale_because_its_fault_was_left_out(self):
        self.project(self.SWALLOWS, known=[{"case": "one", "verdict": "lost"}])
        self.report(0, "--faults", "kill")

    def test_a_retried_request_is_still_repeated(self):
        setup = [*SCHEMA, "CREATE UNIQUE INDEX once ON orders (note)"]
        code = """
            def act(db):
                with db: db.execute("UPDATE stock SET quantity = 9")
                with db: db.execute("INSERT OR IGNORE INTO orders (note) VALUES ('x')")
        """
        self.project(code, setup=setup, retried=True)
        self.report(0, "--faults", "kill")

    def test_a_wrong_name_is_refused(self):
        self.project(ATOMIC)
        self.assert_refused(self.run_cases("--faults", "kil"), "did you mean 'kill'")
        self.assert_refused(self.run_cases("--faults", "kill,reply"), 'needs a suite with "retried"')
        self.assert_refused(self.run_cases("--faults", ","), "choose from: error, lock, disk, kill")
