"""What a report says of a real application: its lines, why it failed, and how far the run got."""

import json
import os
import signal
import subprocess
import sys
from unittest import mock

from tests.support import (
    ATOMIC,
    KIT,
    TORN,
    ProjectTest,
    findings,
    linux_only,
    needs_libraries,
    rows,
    without_progress,
)

LEDGER = """\
import peewee
def run(db, sql):
    peewee.commit_after(db, sql)
def sell(db):
    run(db, "UPDATE stock SET quantity = 9")
    run(db, "INSERT INTO orders (note) VALUES ('x')")
"""


class LinesTest(ProjectTest):
    def setUp(self):
        super().setUp()
        self.install("peewee.py", "def commit_after(db, sql):\n    with db: db.execute(sql)")
        self.install("ledger/sales.py", LEDGER)

    def test_the_applications_line_stands_beside_the_users(self):
        finding = self.assert_finds("torn", "from ledger import sales\ndef act(db): sales.sell(db)")
        own, (commit,) = self.line_of("def act"), finding["committed"]
        self.assertEqual((finding["committed_at"], commit["at"]), (own, [own]))
        self.assertEqual(commit["application"], ["ledger/sales.py:3", "ledger/sales.py:5"])
        self.assertEqual(finding["reply"]["application"], "ledger/sales.py:3")
        text = self.run_cases().stdout
        self.assertRegex(text, rf"committed .* ledger/sales.py:3 < ledger/sales.py:5 < {own}\n")
        self.assertNotIn("peewee", text)

    def test_only_shows_the_whole_stack_of_the_commit(self):
        finding = self.assert_finds("torn", "from ledger import sales\ndef act(db): sales.sell(db)")
        stack = ["peewee.py:2 in commit_after", "ledger/sales.py:3 in run", "ledger/sales.py:5 in sell"]
        stack.append(f"{self.line_of('def act')} in act")
        replay = self.report(1, "--only", finding["trial"])["cases"][0]["replay"]
        self.assertEqual(replay["committed"][0]["stack"], stack)
        self.assertIn(
            f"stack #3 {' '.join(stack)}", " ".join(self.run_cases("--only", finding["trial"]).stdout.split())
        )

    def test_a_package_that_calls_the_users_code_is_not_blamed(self):
        self.install("runner.py", "def call(work, db): work(db)")
        code = TORN.replace("act", "work") + "import runner\ndef act(db): runner.call(work, db)"
        self.assertNotIn("application", self.assert_finds("torn", code)["committed"][0])

    def test_a_guard_names_the_applications_line(self):
        self.install("notify.py", "import os\ndef send(): os.system('true')")
        self.project("import notify\ndef act(db): notify.send()")
        self.assert_refused(
            self.run_cases(), f"guard: {self.line_of('def act')} tried", "stopped in notify.py:2;"
        )


@needs_libraries
class FrameworksTest(ProjectTest):
    python_flags = ()

    def test_async_sqlalchemy_names_the_block_that_committed(self):
        code = """\
            from sqlalchemy import text
            from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
            async def sell(path):
                Session = async_sessionmaker(create_async_engine(f"sqlite+aiosqlite:///{path}"))
                async with Session.begin() as session:
                    await session.execute(text("UPDATE stock SET quantity = 9"))
                async with Session.begin() as session:
                    await session.execute(text("INSERT INTO orders (note) VALUES ('x')"))
        """
        self.install("store.py", code)
        finding = self.assert_finds(
            "torn", "import store\nasync def act(path): await store.sell(path)", receives="path"
        )
        self.assertEqual(finding["committed"][0]["application"], ["store.py:5"])
        self.assertEqual(finding["failed"]["application"], ["store.py:8"])
        self.assertEqual(finding["committed_at"], self.line_of("def act"))

    def test_an_error_that_flask_turns_into_a_500(self):
        code = """
            import flask
            app = flask.Flask("shop")
            app.post("/")(lambda: os.environ["PAYMENT_KEY"])
            def act(db): print("about to post"); return app.test_client().post("/")
        """
        self.project(code)
        self.assertRegex(self.run_cases().stdout, r"(?s)printed +about to post\n.*KeyError: 'PAYMENT_KEY'\n")

    def test_what_clicks_runner_keeps_to_itself(self):
        code = """
            import click, click.testing
            @click.command()
            def command(): click.echo("starting"); {}["no-such-key"]
            def act(db): return click.testing.CliRunner().invoke(command)
        """
        self.project(code)
        self.assertRegex(self.report(1)["cases"][0]["printed"], r"(?s)^starting\n.*KeyError: 'no-such-key'$")

    def test_a_redirect_shows_in_the_pass_line_or_asks_for_a_login(self):
        code = "import flask\ndef act(db): %s; return flask.redirect('/login/')"
        self.project(code % "save(db)")
        line = "pass  one  HTTP 302 to /login/; 3 statements; changed orders\n"
        self.assertTrue(self.run_cases("--gate", "effects").stdout.startswith(line))
        self.assertIn('"before"', self.assert_finds("wrong-state", code % "pass")["hint"])


class WhyItFailedTest(ProjectTest):
    FAILS = """
        def fail(*_):
            for n in range(100): print("line", n)
            os.write(2, b"\\x1b[2J\\xff\\n")
            try: {}["cause"]
            except KeyError as error: raise ValueError("effect") from error
    """

    def assert_explains(self, text, is_whole):
        self.assertRegex(
            text, r"(?s)traceback .*KeyError: 'cause'.*direct cause.*ValueError: effect\n  printed"
        )
        self.assertIn("line 99\n", text)
        self.assertEqual(("line 0\n" in text, "71 earlier lines" in text), (is_whole, not is_whole))
        self.assertNotRegex(text, r'\x1b|File "[^"]*(worker|importlib)')

    def test_an_import_a_setup_and_a_clean_run(self):
        for more, suite, status in [
            ("fail()", {}, 2),
            ("act = both", {"setup": "app.py:fail"}, 2),
            ("act = both", {"before": "app.py:fail"}, 2),
            ("act = fail", {}, 1),
        ]:
            with self.subTest(more, **suite):
                self.project(self.FAILS + f"\n        {more}", **suite)
                for only in ((), ("--only", "one/clean")):
                    done = self.run_cases("--junit", "out.xml", *only)
                    self.assertEqual(done.returncode, status)
                    self.assert_explains(done.stdout + done.stderr, is_whole=bool(only))
                    self.assertIn("KeyError: 'cause'", (self.folder / "out.xml").read_text("utf-8"))

    def test_a_case_shows_its_own_output_and_a_pass_shows_none(self):
        code = "print('imported')\ndef act(db, name): print(name); name == 'good' and both(db)"
        self.project(code, cases=[{"id": name, "request": {"name": name}} for name in ("good", "bad")])
        good, bad = self.report(1, "--jobs", "1")["cases"]
        self.assertEqual(("printed" in good, bad["printed"]), (False, "bad"))

    def test_an_error_that_was_expected_has_no_traceback(self):
        self.project(
            "def act(db, no=0): both(db); 1 / (1 - no)",
            cases=[{"id": "a"}, {"id": "b", "request": {"no": 1}, "raises": "Exception"}],
        )
        self.assertNotIn("traceback", self.run_cases("--gate", "effects").stdout)

    def test_a_record_that_went_to_a_file_is_shown_once_and_runs_no_statement(self):
        code = """
            import logging
            logging.getLogger("filed").addHandler(logging.FileHandler("app.log"))
            logging.getLogger("dropped").addHandler(logging.NullHandler())
            class Query:
                def __str__(self): sqlite3.connect("app.db").execute("SELECT 1 FROM stock")
            def act(db):
                logging.getLogger("filed").error("no %s", "key", exc_info=KeyError("k"))
                logging.getLogger("dropped").error("found %s", Query())
                logging.getLogger("plain").error("on stderr")
        """
        self.project(code)
        (case,) = self.report(1)["cases"]
        lines = ["ERROR filed: no key", "KeyError: 'k'", "ERROR dropped: found %s", "on stderr"]
        self.assertEqual((case["printed"].splitlines(), case["statements"]), (lines, 0))

    def test_the_last_words_before_a_timeout_or_a_flood(self):
        self.project("def act(db): print('x' * 5_000_000); print('waiting'); time.sleep(600)")
        self.assertRegex(self.report(3, "--timeout", "1")["cases"][0]["printed"], r"^x+ \.\.\.\nwaiting$")

    @linux_only
    def test_printing_works_under_the_disk_fault(self):
        self.project("def act(db):\n  try: both(db)\n  except sqlite3.Error as error: print(error); raise")
        replay = self.report(0, "--only", "one/disk-held/1")["cases"][0]["replay"]
        self.assertEqual(replay["printed"], "disk I/O error\n")

    def test_a_fault_in_the_tool_shows_its_own_traceback(self):
        self.project(ATOMIC)
        with mock.patch("effectgate.judge.clean.judge_effects", lambda *_: 1 / 0):
            self.assertRegex(
                self.run_cases().stderr, r"(?s)^error: a fault in effectgate itself.*in _call_once"
            )


class NumbersTest(ProjectTest):
    def test_a_finding_numbers_its_statements_as_the_grid_does(self):
        code = """
            def act(db):
                try:
                    with db: db.execute(TAKE); db.execute("UPDATE stock SET sku = 'b'")
                except sqlite3.Error: pass
                with db: db.execute(NOTE)
        """
        self.project(code)
        (case,) = self.report(1)["cases"]
        grid = {row["number"]: (row["sql"], row["at"]) for row in case["grid"]}
        finding = next(each for each in case["findings"] if each["accept"]["kept"] == ["orders"])
        self.assertEqual([commit["number"] for commit in finding["committed"]], [7])
        for shown in (finding["failed"], *finding["committed"]):
            self.assertEqual(grid[shown["number"]], (shown["sql"], shown["at"]))
        trace = self.report(1, "--only", "one/error/2")["cases"][0]["replay"]["trace"]
        self.assertEqual([event["number"] for event in trace], [1, 2, 8, 5, 6, 7])


class ProgressTest(ProjectTest):
    def test_off_a_terminal_a_line_comes_even_while_one_call_runs(self):
        self.project("def act(db): time.sleep(1); both(db)")
        with mock.patch("effectgate.cli.terminal.LOG_INTERVAL", 0.3):
            done = self.run_cases("--gate", "effects", "--json")
        self.assertRegex(self.whole_stderr, r"\A(progress: \d+ s, \d trials?, now .*\n){2,}\Z")
        self.assertEqual(json.loads(done.stdout)["passed"], 1)

    def interrupted(self, hangs, *arguments):
        code = f"""
            def hang(): open({str(self.root / "mark")!r}, "w").close(); time.sleep(600), time.sleep(600)
            def act(db, name):
                if name == "torn":
                    with db: db.execute(TAKE)
                try: both(db)
                except sqlite3.Error:
                    if name == "slow" and {hangs == "under a fault"}: hang()
                    raise
                if name == "slow" and {hangs == "when clean"}: hang()
        """
        cases = [{"id": name, "request": {"name": name}} for name in ("good", "torn", "slow")]
        self.project(code, cases=cases, allow=["files"])
        os.mkfifo(self.root / "mark")
        command = [sys.executable, KIT / "run_cases.py", "--suite", "suite.json", "--jobs=1", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with (
            subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes) as run,
            open(self.root / "mark"),
        ):
            run.send_signal(signal.SIGINT)
            out, err = run.communicate()
        self.assertEqual((run.returncode, without_progress(err)), (130, "interrupted\n"))
        return out

    @linux_only
    def test_ctrl_c_in_a_sweep_prints_the_finished_cases(self):
        out = self.interrupted("under a fault", "--junit", "out.xml")
        self.assertRegex(out, r"(?s)^pass  good .*FAIL  torn: torn.*not finished: slow \(passed effects\)\n")
        self.assertIn("could not run: interrupted", (self.folder / "out.xml").read_text("utf-8"))

    @linux_only
    def test_ctrl_c_in_a_clean_run(self):
        report = json.loads(self.interrupted("when clean", "--gate=effects", "--json"))
        self.assertEqual([case["id"] for case in report["cases"]], ["good", "torn"])
        self.assertEqual(report["notes"], ["interrupted; not finished: slow"])

    @linux_only
    def test_a_case_with_a_gate_still_to_go_is_not_called_a_pass(self):
        report = json.loads(self.interrupted("under a fault", "--gate=races", "--json"))
        self.assertEqual([(case["id"], case["status"]) for case in report["cases"]], [("torn", "failed")])
        self.assertIn("good (passed faults)", report["notes"][0])


class KeepTest(ProjectTest):
    def test_the_saved_start_serves_as_the_setup(self):
        code = """
def migrate(path):
    db = sqlite3.connect(path)
    db.executescript("CREATE TABLE stock AS SELECT 10 AS quantity; CREATE TABLE orders (note)")
    open("logo.png", "w").close()
def log_in(path):
    os.stat("logo.png"); open("start", "w").close()
    save(db := sqlite3.connect(path))
    return db
"""
        self.project(code + TORN, setup="app.py:migrate", before="app.py:log_in")
        for folder, only in (("all", ()), ("one", ("--only", "one/kill/4"))):
            report = self.report(1, "--keep", folder, *only)
            setup = json.loads(report["notes"][-1].rpartition('"setup": ')[2])
            self.assertEqual(setup, f"{folder}/start{'_' * bool(only)}")
            self.assertEqual(rows(self.folder / setup / "app.db", "SELECT * FROM orders"), [])
            self.project(code + TORN, setup=setup, before="app.py:log_in")
            self.assertEqual(findings(self.report(1, *only)), findings(report))

    def test_another_folder_is_no_setup(self):
        self.write("migrations/1.sql", "CREATE TABLE t (x)")
        rows(self.folder / "real.db", "CREATE TABLE t (x)")
        for setup in ("migrations", ".", "..", "/"):
            self.project(ATOMIC, setup=setup)
            self.assert_refused(self.run_cases(), "a folder that holds a database and not this suite")
