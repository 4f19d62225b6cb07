"""The faults gate."""

import json
import shlex
import subprocess
from unittest import mock

from support import ATOMIC, KIT, SCHEMA, TORN, ProjectTest, doubts, findings, linux_only, rows, verdicts

from effectgate.worker.faults import KINDS

AUTOCOMMIT = {"isolation_level": None}


class VerdictTest(ProjectTest):
    @linux_only
    def test_torn_is_one_finding_that_names_the_commit(self):
        self.project(TORN.replace("with db:", "with db:  # first", 1))
        report = self.report(1)
        (finding,) = findings(report)
        self.assertEqual(finding["committed_at"], self.line_of("# first"))
        self.assertEqual(finding["faults"], ["error", "lock", "disk", "kill"])
        self.assertEqual(finding["kept"]["stock"]["added"], [["tea", 9]])
        self.assertEqual(finding["missing"]["orders"]["added"], [[1, "x"]])
        kills = [row["faults"]["kill"] for row in report["cases"][0]["grid"]]
        self.assertEqual(kills, ["pass"] * 3 + ["torn"] * 3)

    def test_lost_says_that_the_claim_was_read_from_the_reply(self):
        code = "def act(db):\n try: both(db)\n except sqlite3.Error: pass"
        self.assertIn('"success"', self.assert_finds("lost", code)["hint"])

    def test_applied(self):
        finding = self.assert_finds("applied", "def act(db): both(db); db.execute('SELECT 1 FROM stock')")
        self.assertEqual(finding["failed"]["sql"], "SELECT 1 FROM stock")

    def test_left_open_by_a_busy_commit(self):
        finding = self.assert_finds("left-open", "def act(db): db.execute(TAKE); db.commit()")
        self.assertEqual(finding["opened"]["sql"].strip(), "BEGIN")

    def test_a_negative_case_that_claims_success_under_a_fault(self):
        code = """
            def act(db, sku):
                try:
                    if not db.execute("SELECT 1 FROM stock WHERE sku = ?", (sku,)).fetchall():
                        return "unknown"
                except sqlite3.Error:
                    pass
                both(db)
                return "ok"
        """
        cases = [
            {"id": "a", "request": {"sku": "tea"}},
            {"id": "b", "request": {"sku": "?"}, "kind": "negative"},
        ]
        self.project(code, cases=cases)
        self.assertEqual(verdicts(self.report(1, "--cases", "negative")), {"wrong-response", "torn"})

    def test_corrupt(self):
        code = """
            def act(db):
                try: both(db)
                except sqlite3.Error:
                    os.truncate("app.db", 5000)
                    raise
        """
        self.assertIn("malformed", self.assert_finds("corrupt", code)["damage"][0])

    def test_a_schema_made_on_the_way_mentions_setup(self):
        code = "def act(db): db.execute('CREATE TABLE IF NOT EXISTS later (x)'); both(db)"
        self.assertIn('"setup"', self.assert_finds("torn", code)["hint"])

    def test_only_a_kill_defeats_a_compensation(self):
        code = """
            def insist(db, sql):
                while True:
                    try: return db.execute(sql)
                    except sqlite3.OperationalError: pass
            def act(db): insist(db, TAKE), insist(db, NOTE)
        """
        self.assertEqual(self.assert_finds("torn", code, connection=AUTOCOMMIT)["faults"], ["kill"])


class FullDiskTest(ProjectTest):
    def test_a_write_and_a_commit_each_fail_with_sqlites_own_words(self):
        code = """
            def act(db):
                try: both(db)
                except sqlite3.OperationalError as error:
                    if str(error) != "database or disk is full": raise
        """
        self.project(code)
        grid = self.report(1)["cases"][0]["grid"]
        self.assertEqual([row["faults"]["disk"] for row in grid], ["pass", "lost", "lost", "lost"])

    def test_it_rolls_the_transaction_back_as_a_really_full_database_does(self):
        code = """
            def act(db):
                with db:
                    db.execute(TAKE)
                    try: db.execute("INSERT INTO log VALUES (zeroblob(100000))")
                    except sqlite3.OperationalError: pass
                    db.execute(NOTE)
        """
        suite = {"setup": [*SCHEMA, "CREATE TABLE log (x)"], "ignore": ["log"]}
        finding = self.assert_finds("torn", code, connection={"pragmas": {"journal_mode": "WAL"}}, **suite)
        self.project(code, connection={"pragmas": {"max_page_count": 6}}, **suite)
        really_full = self.report(0, gate="effects")["cases"][0]["changes"]
        self.assertEqual((finding["trial"], finding["kept"]), ("one/full/3", really_full))


class ReachTest(ProjectTest):
    """Every statement is reached, and the right one is blamed."""

    def failed_statements(self, code, **suite):
        self.project(code, **suite)
        count = self.report(0, gate="effects")["cases"][0]["statements"]
        failed = []
        for number in range(1, count + 1):
            done = self.run_cases("--json", "--only", f"one/error/{number}")
            trace = json.loads(done.stdout)["cases"][0]["replay"]["trace"] if done.stdout else []
            failed += [(event["number"], event["sql"].strip()) for event in trace if "error" in event]
        return failed

    def test_rows_and_scripts_are_statements_but_triggers_and_fts_are_not(self):
        setup = [*SCHEMA, "CREATE TRIGGER g AFTER INSERT ON orders BEGIN UPDATE stock SET quantity = 0; END"]
        setup += ["CREATE VIRTUAL TABLE f USING fts5(x)"]
        code = """
            def connect(path):
                db = sqlite3.connect(path)
                db.execute("SELECT * FROM f")  # a first use reads its settings, in statements that do count
                return db
            def act(db):
                with db:
                    db.executemany("INSERT INTO orders (note) VALUES (?)", [(1,), (1,)])
                    db.execute("INSERT INTO f VALUES ('a b')")
                db.executescript("SELECT 1; SELECT 1")
        """
        insert = "INSERT INTO orders (note) VALUES (1)"
        expected = [(1, "BEGIN"), (2, insert), (3, insert), (4, "INSERT INTO f VALUES ('a b')")]
        expected += [(6, "SELECT 1;"), (7, "SELECT 1")]
        self.assertEqual(self.failed_statements(code, setup=setup, connection="app.py:connect"), expected)

    def test_an_injected_error_is_an_operational_error(self):
        code = """
            def act(db):
                try: db.execute(TAKE); db.commit()
                except sqlite3.OperationalError: db.rollback(); raise
        """
        self.assert_passes(code)

    def test_a_commit_that_fails_in_silence(self):
        code = 'def act(db): db.execute("INSERT INTO orders (note) VALUES (1), (2) RETURNING id")'
        self.assertEqual(self.assert_finds("lost", code, connection=AUTOCOMMIT)["faults"][0], "lock")

    def test_a_commit_to_an_ignored_table_is_not_blamed(self):
        code = """
            def act(db):
                db.execute("INSERT INTO log VALUES (1)")
                db.execute("DELETE FROM orders")
                db.execute(TAKE)
                db.execute(NOTE)
        """
        suite = {"setup": [*SCHEMA, "CREATE TABLE log (x)"], "ignore": ["log"], "connection": AUTOCOMMIT}
        self.assertEqual(self.assert_finds("torn", code, **suite)["committed_at"], self.line_of("(TAKE)"))


class KindsTest(ProjectTest):
    def test_each_kind_of_fault_alone_tears_the_readmes_example(self):
        shop = KIT / "examples" / "shop"
        arguments = ["--suite", shop / "suite.json", "--cases", "in-stock", "--json"]
        arguments += ["--implementation", shop / "shop.py:place_order_in_two_steps"]
        for kind in [kind for kind in KINDS if not kind.lacking()]:
            with self.subTest(kind.name), mock.patch("effectgate.gates.faults.KINDS", [kind]):
                (finding,) = findings(json.loads(self.command(*arguments).stdout))
                self.assertEqual((finding["verdict"], finding["faults"]), ("torn", [kind.column]))
                self.assertRegex(finding["trial"], f"^in-stock/{kind.name}(-held)?/")

    def run_with_a_new_kind(self, apply):
        """Added as docs/design.md says, and then left as the only one."""
        self.copy_tool()
        self.project(TORN)
        with open(self.folder / "effectgate" / "worker" / "faults.py", "a", encoding="utf-8") as file:
            file.write(
                f"class New(Disk):\n def apply(self): return {apply}\nKINDS = (Kind('new', 'own', New),)"
            )
        return self.python("-m", "effectgate", "run", "--suite", "suite.json")

    @linux_only
    def test_a_new_kind_needs_only_its_class_and_its_row(self):
        text = self.run_with_a_new_kind("super().apply()").stdout
        self.assertRegex(text, r"(?s)^FAIL  one: torn.*\(own\).*--only one/new-held/\d.*#  own ")

    @linux_only
    def test_a_callback_that_crashes_is_no_pass(self):
        self.copy_tool()
        self.project(ATOMIC)
        self.edit("effectgate/worker/probe.py", "self.last_sql = sql", "self.last_sql = 1 / 0")
        self.assertIn(
            "effectgate itself", self.python("-m", "effectgate", "run", "--suite", "suite.json").stderr
        )

    @linux_only
    def test_a_kind_that_crashes_is_no_pass(self):
        done = self.run_with_a_new_kind("1 / 0")
        self.assertEqual(done.returncode, 2)
        self.assertIn("a fault in effectgate itself: ZeroDivisionError", done.stderr)


class PlatformTest(ProjectTest):
    def test_without_the_expiry_only_the_error_fault_is_missing(self):
        self.copy_tool()
        self.edit("effectgate/worker/native.py", "seen.count(sqlite3.SQLITE_INSERT) == 3", "False")
        self.project("def act(db):\n for _ in 'ab':\n  with db: db.execute(TAKE)")
        report = json.loads(self.python("-m", "effectgate", "run", "--suite", "suite.json", "--json").stdout)
        self.assertIn("the error fault was not run", report["notes"][0])
        self.assertEqual(findings(report)[0]["committed_at"], self.line_of("with db: db.execute"))
        self.assertEqual([e["number"] for e in report["cases"][0]["trace"] if "commits" in e], [3, 6])

    def test_a_kill_that_leaves_a_hot_journal_is_rolled_back(self):
        code = """
            def act(db):
                with db:
                    db.execute("INSERT INTO orders (note) VALUES (zeroblob(1000000))")
                    assert os.path.getsize("app.db") > 500000  # uncommitted pages are in the file
                    db.execute(TAKE)
        """
        self.assert_passes(code, connection={"pragmas": {"cache_size": 1}})

    def test_threads_may_share_a_connection(self):
        code = """
            import concurrent.futures
            def act(path):
                db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
                with concurrent.futures.ThreadPoolExecutor(4) as pool:
                    list(pool.map(lambda n: db.execute(f"SELECT {n}, ?", (n,)).fetchall(), range(500)))
                db.execute(TAKE)
        """
        self.assertEqual(self.assert_passes(code, "effects", receives="path")["cases"][0]["statements"], 501)


class NoFalseAlarmTest(ProjectTest):
    def test_what_varies_with_the_import_is_learned_and_named(self):
        code = """
            KEY = os.urandom(8)
            def act(db):
                with db: db.execute("INSERT INTO orders VALUES (1, ?)", [KEY])
        """
        self.project(code)
        self.assertEqual(self.report(0, "--jobs", "1")["masked"], ["orders.note"])

    def test_a_clock_that_ticks_during_the_sweep(self):
        code = f"""
            def act(db):
                with open({str(self.root / "clock")!r}, "a") as clock:
                    tick = clock.tell() > 3
                    clock.write(".")
                with db:
                    db.execute("INSERT INTO orders (note) VALUES (?)", (tick,))
        """
        self.assert_doubts("clean runs differ in orders.note", code, allow=["files"])

    def test_no_error_is_aimed_at_a_statement_that_touches_no_database_unless_it_is_named(self):
        statements = ["SELECT last_insert_rowid()", "PRAGMA foreign_keys", "BEGIN", "ROLLBACK"]
        self.assert_passes(f"def act(db): both(db); list(map(db.execute, {statements}))")
        self.assertEqual(verdicts(self.report(1, "--only", "one/error/5")), {"applied"})

    def test_a_back_off_takes_no_time(self):
        code = "class Retry: wait = time.sleep\ndef act(db):\n while not save(db): Retry().wait(600)"
        self.assert_passes(code)

    def test_an_open_transaction_in_memory_loses_nothing(self):
        code = """
            cache = []
            def act(db):
                cache.append(sqlite3.connect(":memory:"))
                cache[0].execute("BEGIN")
                both(db)
        """
        self.assert_passes(code)


class InconclusiveTest(ProjectTest):
    def test_work_that_the_tool_cannot_see(self):
        script = "import sqlite3; sqlite3.connect('app.db').executescript('DELETE FROM stock')"
        code = f"import subprocess\ndef act(path): subprocess.run([sys.executable, '-c', {script!r}])"
        suite = {"receives": "path", "allow": ["subprocess"]}
        self.assert_doubts("ran no statement", code, **suite)
        self.assert_doubts(
            "changed by no statement", code + "; sqlite3.connect(path).execute('SELECT 1')", **suite
        )

    def test_another_path(self):
        code = f"""
            def act(db):
                os.mkdir(os.path.join({str(self.root)!r}, os.urandom(8).hex()))
                if len(os.listdir({str(self.root)!r})) <= 4:
                    db.execute("SELECT 1")
                both(db)
        """
        self.assert_doubts("another path", code, "--jobs", "1", allow=["files"])

    def test_a_sweep_that_is_too_large_is_refused(self):
        code = "def act(db):\n with db: db.executemany('INSERT INTO orders VALUES (?, 1)', zip(range(10000)))"
        self.project(code)
        self.assert_refused(self.run_cases(), "limit is 100,000", "runs 10,002 statements")


class ReplayTest(ProjectTest):
    @linux_only
    def test_the_replay_line_works_when_pasted_whatever_the_id(self):
        self.project(TORN, cases=[{"id": "-a b/c'$(touch x)\n\x1b[2J%é"}])
        text = self.run_cases().stdout
        self.assertNotIn("\x1b", text)
        (command,) = [line.split(None, 1)[1] for line in text.splitlines() if line.startswith("  replay")]
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True}
        done = subprocess.run(f"{command} --keep {shlex.quote('a copy')}", shell=True, **options)
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("'tea': quantity 10 -> 9", done.stdout)
        self.assertEqual(rows(self.folder / "a copy" / "app.db", "SELECT * FROM stock"), [("tea", 9)])
        self.assertFalse((self.folder / "x").exists())

    def test_keep_alone_saves_each_findings_folder(self):
        self.project(TORN)
        self.assertEqual(doubts(self.report(1, "--keep", "left")), "")
        saved = self.folder / "left" / "1-one-error-5" / "app.db"
        self.assertEqual(rows(saved, "SELECT quantity, (SELECT count(*) FROM orders) FROM stock"), [(9, 0)])
