"""The faults gate."""

import json
import shlex
import subprocess
import sys
import unittest

from support import ATOMIC, SCHEMA, TORN, ProjectTest, doubts, findings, linux_only, rows, verdicts

AUTOCOMMIT = {"isolation_level": None}
needs_312 = unittest.skipIf(sys.version_info < (3, 12), "autocommit came with Python 3.12")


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

    def test_lost_mentions_the_guess_at_success(self):
        code = "def act(db):\n try: both(db)\n except sqlite3.Error: pass"
        self.assertIn('"success"', self.assert_finds("lost", code)["hint"])

    def test_applied(self):
        finding = self.assert_finds("applied", "def act(db): both(db); db.execute('SELECT 1')")
        self.assertEqual(finding["failed"]["sql"], "SELECT 1")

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

    def test_an_object_says_failure_with_an_attribute(self):
        code = """
            import uuid
            class Result:
                def __init__(self, ok): self.ok, self.token = ok, uuid.uuid4().hex
            def act(db):
                try: both(db)
                except sqlite3.Error: return Result(False)
                return Result(True)
        """
        self.assert_passes(code)
        self.assert_passes(code, success={"ok": True})
        self.assert_finds("lost", code.replace("Result(False)", "Result(True)"))


class ReachTest(ProjectTest):
    """Every statement is reached, and the same bug is found however the SQL is sent."""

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
        code = """
            def act(db):
                with db:
                    db.executemany("INSERT INTO orders (note) VALUES (?)", [(1,), (1,)])
                db.executescript("SELECT 1; SELECT 1")
        """
        insert = "INSERT INTO orders (note) VALUES (1)"
        expected = [(1, "BEGIN"), (2, insert), (3, insert), (5, "SELECT 1;"), (6, "SELECT 1")]
        self.assertEqual(self.failed_statements(code, setup=setup), expected)

    def test_full_text_search(self):
        setup = [*SCHEMA, "CREATE VIRTUAL TABLE f USING fts5(note, content='orders')"]
        code = """
            def act(db):
                with db:
                    db.execute(NOTE)
                    %s
                    db.execute("INSERT INTO f (rowid, note) VALUES (1, 'x')")
                    db.execute(TAKE)
        """
        self.assert_passes(code % "pass", setup=setup)
        self.assertIn("f (index)", self.assert_finds("torn", code % "db.commit()", setup=setup)["missing"])

    def test_other_virtual_tables(self):
        setup = ["CREATE VIRTUAL TABLE f USING fts4(x)", "CREATE VIRTUAL TABLE r USING rtree(id, a, b)"]
        code = """
            def act(db):
                with db:
                    db.executemany("INSERT INTO f SELECT value FROM json_each(?)", [("[1]",), ("[2]",)])
                    %s
                    db.execute("INSERT INTO r VALUES (NULL, 0, 1)")
        """
        self.assert_passes(code % "pass", setup=setup)
        finding = self.assert_finds("torn", code % "db.commit()", setup=setup)
        self.assertEqual(finding["committed_at"], self.line_of("db.commit()"))

    def test_own_callbacks_and_classes_still_work(self):
        code = """
            class Cursor(sqlite3.Cursor): pass
            class Connection(sqlite3.Connection):
                def execute(self, sql):
                    while True:
                        try: return sqlite3.Connection.cursor(self, Cursor).execute(sql)
                        except sqlite3.OperationalError as error:
                            if "injected" not in str(error): raise
            def act(path):
                db, traced = sqlite3.connect(path, factory=Connection), []
                db.set_trace_callback(traced.append)
                db.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_DELETE))
                try: db.execute("DELETE FROM stock")
                except sqlite3.DatabaseError as error:
                    assert "not authorized" in str(error) or "lock" in str(error)
                %s
                assert type(db) is Connection and TAKE in traced
        """
        self.assert_passes(code % "both(db)", receives="path")
        self.assert_finds("torn", code % "both(db); both(db)", receives="path")

    def test_an_injected_error_is_an_operational_error(self):
        code = """
            def act(db):
                try: db.execute(TAKE); db.commit()
                except sqlite3.OperationalError: db.rollback(); raise
        """
        self.assert_passes(code)

    def test_wal(self):
        wal = {"pragmas": {"journal_mode": "WAL", "busy_timeout": 60000}}
        self.assert_passes(ATOMIC, "races", connection=wal)
        self.assert_finds("torn", TORN, connection=wal)

    @needs_312
    def test_autocommit_false(self):
        code = "def connect(path): return sqlite3.connect(path, autocommit=False)\n"
        nothing_pending = [
            "db.execute('SAVEPOINT s'); db.execute(NOTE); db.execute('ROLLBACK TO s')",
            "db.execute('CREATE TABLE IF NOT EXISTS stock (x)')",
            "db.execute('DELETE FROM orders WHERE 0'); db.execute('SELECT * FROM json_each(1)').fetchall()",
        ]
        self.assert_passes(code + ATOMIC, connection="app.py:connect")
        for rest in nothing_pending:
            self.assert_passes(f"{code}{ATOMIC}; {rest}", "effects", connection="app.py:connect")
        self.assert_finds("torn", code + TORN, connection="app.py:connect")
        pending = "def act(db): db.execute(TAKE); db.execute(NOTE); db.commit()"
        self.assert_finds("left-open", code + pending, connection="app.py:connect")

    def test_two_files(self):
        code = """
            def create(path):
                for name in (path, "other.db"): sqlite3.connect(name).executescript("CREATE TABLE t (x)")
            def act(db):
                db.execute("ATTACH 'other.db' AS other")
                with db:
                    db.execute("INSERT INTO main.t VALUES (1)")
                    %s
                    db.execute("INSERT INTO other.t VALUES (1)")
        """
        self.assert_passes(code % "pass", setup="app.py:create")
        self.assertIn(
            "other.db:t", self.assert_finds("torn", code % "db.commit()", setup="app.py:create")["missing"]
        )

    @unittest.skipIf(sys.version_info < (3, 11), "blobopen came with Python 3.11")
    def test_a_blob_write_counts_as_a_statement(self):
        code = """
            def act(db):
                with db:
                    db.execute("INSERT INTO orders VALUES (1, zeroblob(2))")
                    %s
                    with db.blobopen("orders", "note", 1) as blob: blob.write(b"ab")
        """
        self.assert_passes(code % "pass")
        self.assert_finds("torn", code % "db.commit()")

    def test_a_commit_that_fails_in_silence(self):
        code = 'def act(db): db.execute("INSERT INTO orders (note) VALUES (1), (2) RETURNING id")'
        self.assertEqual(self.assert_finds("lost", code, connection=AUTOCOMMIT)["faults"][0], "lock")

    def test_sql_on_a_thread_is_blamed_on_the_line_that_waits(self):
        code = """
            import concurrent.futures
            def act(path):
                db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
                with concurrent.futures.ThreadPoolExecutor(1) as pool:
                    pool.submit(db.execute, TAKE).result()
                    pool.submit(db.execute, NOTE).result()
        """
        finding = self.assert_finds("torn", code, receives="path")
        self.assertEqual(finding["committed_at"], self.line_of("db.execute, TAKE"))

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


class PlatformTest(ProjectTest):
    def test_without_the_expiry_only_the_error_fault_is_missing(self):
        self.copy_kit()
        self.edit("effectgate/worker/probe.py", "seen.count(sqlite3.SQLITE_INSERT) == 3", "False")
        self.project("def act(db):\n for _ in 'ab':\n  with db: db.execute(TAKE)")
        report = json.loads(self.python("run_cases.py", "--suite", "suite.json", "--json").stdout)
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
    def test_retrying_for_ever_with_a_long_busy_timeout(self):
        code = """
            def act(path):
                while True:
                    db = sqlite3.connect(path, timeout=600)
                    try:
                        db.execute("PRAGMA busy_timeout = 600000")
                        return both(db)
                    except sqlite3.OperationalError:
                        pass
                    finally:
                        db.close()
        """
        self.assert_passes(code, "races", receives="path")

    def test_a_reply_with_a_token_and_the_time(self):
        code = """
            def act(db):
                try: both(db)
                except sqlite3.Error: return {"token": "", "at": int(time.time())}
                return {"token": os.urandom(8).hex(), "at": int(time.time())}
        """
        self.assert_passes(code, "races")

    def test_a_message_with_a_token(self):
        code = """
            def act(db):
                try: both(db)
                except sqlite3.Error: return "error later"
                return "saved " + os.urandom(8).hex()
        """
        self.assert_passes(code)
        self.assert_finds("lost", code.replace("error later", "saved 00"))

    def test_writing_the_time_is_inconclusive_until_it_is_volatile(self):
        code = "def act(db):\n with db: db.execute('INSERT INTO orders (note) VALUES (?)', (%s,))"
        for value in ("int(time.time())", "time.strftime('%F %T')", "os.getcwd()", "AT_IMPORT"):
            source = "AT_IMPORT = os.urandom(8)\n" + code % value
            self.assert_doubts('"volatile": ["orders.note"]', source, "--jobs", "1")
        self.assert_passes(code % "int(time.time())", volatile=["orders.note"])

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
    def test_a_hang_after_a_fault(self):
        code = "def act(db):\n try: db.execute('SELECT 1')\n except sqlite3.Error: time.sleep(600)\n both(db)"
        self.assert_doubts("timed out", code, "--timeout", "1")

    def test_a_process_that_dies_after_a_fault(self):
        self.assert_doubts("status 9", "def act(db):\n try: both(db)\n except sqlite3.Error: os._exit(9)")

    def test_work_that_the_kit_cannot_see(self):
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
        code = "def act(db):\n with db: db.executemany('INSERT INTO orders VALUES (?, 1)', zip(range(20000)))"
        self.assertEqual(self.assert_passes(code, "effects")["cases"][0]["statements"], 20002)
        self.assert_refused(self.run_cases(), "100,000")


class ReplayTest(ProjectTest):
    def test_results_do_not_depend_on_jobs(self):
        self.project(TORN, cases=[{"id": "a"}, {"id": "b"}])
        self.assertEqual(self.report(1, "--jobs", "1"), self.report(1, "--jobs", "5"))

    @linux_only
    def test_the_replay_line_works_when_pasted_whatever_the_id(self):
        self.project(TORN, cases=[{"id": "-a b/c'$(touch x)\n\x1b[2J%é"}])
        text = self.run_cases().stdout
        self.assertNotIn("\x1b", text)
        (command,) = [line.split(None, 1)[1] for line in text.splitlines() if line.startswith("  replay")]
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True}
        done = subprocess.run(f"{command} --keep {shlex.quote('a wreck')}", shell=True, **options)
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("'tea': quantity 10 -> 9", done.stdout)
        self.assertEqual(rows(self.folder / "a wreck" / "app.db", "SELECT * FROM stock"), [("tea", 9)])
        self.assertFalse((self.folder / "x").exists())

    def test_keep_alone_saves_each_findings_folder(self):
        self.project(TORN)
        self.assertEqual(doubts(self.report(1, "--keep", "wrecks")), "")
        saved = self.folder / "wrecks" / "1-one-error-4" / "app.db"
        self.assertEqual(rows(saved, "SELECT quantity, (SELECT count(*) FROM orders) FROM stock"), [(9, 0)])
