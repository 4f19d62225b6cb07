"""One call in its own process: every form of setup, argument, reply and import."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.support import (
    ATOMIC,
    KIT,
    SCHEMA,
    TORN,
    ProjectTest,
    doubts,
    findings,
    linux_only,
    without_progress,
)

REJECTION = {"id": "no", "request": {"refuse": True}, "kind": "negative"}


class TrialTest(ProjectTest):
    def test_the_function_receives_a_path_or_nothing(self):
        code = "def act(path): both(sqlite3.connect(path)); return type(path).__name__"
        self.assert_passes(code, "effects", receives="path", cases=[{"id": "a", "response": "str"}])
        code = """
            PATH = os.environ["EFFECTGATE_DATABASE"]
            def act():
                assert os.path.samefile(PATH, "shop.db")
                both(sqlite3.connect(PATH))
        """
        self.assert_passes(code, "effects", receives="nothing", database="shop.db")

    def test_setup_and_connection_can_be_functions(self):
        code = f"""
            def create(path): sqlite3.connect(path).executescript({";".join(SCHEMA)!r})
            def connect(path):
                db = sqlite3.connect(path)
                db.row_factory = lambda cursor, row: dict(zip([c[0] for c in cursor.description], row))
                db.text_factory = bytes
                return db
            def act(db):
                both(db)
                return db.execute("SELECT quantity FROM stock").fetchone()
        """
        cases = [{"id": "a", "response": {"quantity": 9}}]
        forms = {"setup": "app.py:create", "connection": "app:connect"}
        report = self.assert_passes(code, "effects", cases=cases, start={"stock": [["tea", 10]]}, **forms)
        self.assertEqual(report["cases"][0]["same_connection"], {"stock": [["tea", 9]]})

    def test_an_existing_database_is_copied_with_its_wal_and_never_changed(self):
        live = self.enter(closing(sqlite3.connect(self.folder / "live.db")))
        live.executescript(";".join(["PRAGMA journal_mode = WAL", *SCHEMA]))
        self.project(ATOMIC, setup="live.db", start={"stock": [["tea", 10]]})

        def stamps():
            return {p.name: (p.stat().st_size, p.stat().st_mtime_ns) for p in self.folder.glob("live*")}

        before = stamps()
        self.report(0, gate="effects")
        self.assertEqual((stamps(), len(before)), (before, 3))

    def test_each_call_gets_a_new_process_and_folder(self):
        code = """
            import tempfile
            calls = []
            def act(db):
                calls.append(1)
                both(db)
                for mark in ("mark", os.path.join(tempfile.gettempdir(), "mark")):
                    os.mkdir(mark)
                print("noise"), print("noise", file=sys.stderr), os.write(1, b"noise")
                return [len(calls), sys.stdin.read(), sys.flags.hash_randomization]
        """
        self.assert_passes(code, "effects", cases=[{"id": n, "response": [1, "", 0]} for n in "abc"])

    def test_coroutines_threads_and_executors_run_to_their_end(self):
        code = """
            import asyncio, concurrent.futures, threading
            pool = concurrent.futures.ThreadPoolExecutor()
            def later(path, sql):
                time.sleep(0.05)
                sqlite3.connect(path).executescript(sql)
            async def act(path):
                await asyncio.sleep(0)
                threading.Thread(target=later, args=(path, TAKE)).start()
                pool.submit(later, path, NOTE)
                return "done"
        """
        case = {"id": "a", "response": "done", "state": {"stock": [["tea", 9]], "orders": [[1, "x"]]}}
        self.assert_passes(code, "effects", receives="path", cases=[case])

    def test_what_the_import_leaves_is_part_of_the_start(self):
        for create in ("CREATE TABLE IF NOT EXISTS starts (n)", "CREATE TABLE starts (n)"):
            code = f"""
                os.makedirs("uploads", exist_ok=True)
                db = sqlite3.connect("app.db")
                db.executescript("{create}; INSERT INTO starts VALUES (random())")
                def act(refuse=False):
                    assert os.path.isdir("uploads")
                    return refuse or both(db)
            """
            self.assert_passes(code, "effects", receives="nothing", cases=[{"id": "a"}, REJECTION])

    def test_a_call_is_compared_with_what_its_own_import_left(self):
        code = """
            db, QUANTITY = sqlite3.connect("app.db"), 2**30 + os.getpid()
            db.executescript(f"UPDATE stock SET quantity = {QUANTITY}")
            def act():
                db.executescript(f"UPDATE stock SET quantity = {2**30}")  # the same bytes, from any start
                return QUANTITY
        """
        cases = self.assert_passes(code, "effects", receives="nothing", cases=[{"id": "a"}, {"id": "b"}])[
            "cases"
        ]
        for case in cases:
            self.assertEqual(case["changes"]["stock"]["removed"], [["tea", case["reply"]["returned"]]])

    def test_a_connection_opened_at_import_is_watched(self):
        code = "db = sqlite3.connect('app.db')\ndef act(): db.execute(TAKE)"
        self.assert_finds("left-open", code, "effects", receives="nothing")

    def test_a_thread_started_at_import_is_there_for_the_call(self):
        code = """
            import concurrent.futures
            pool = concurrent.futures.ThreadPoolExecutor(1)
            pool.submit(int).result()
            def act(path): pool.submit(lambda: both(sqlite3.connect(path))).result()
        """
        self.assert_passes(code, "effects", receives="path")

    @linux_only
    def test_each_call_gets_the_permissions_that_the_setup_gave(self):
        code = f"""
            def create(path):
                sqlite3.connect(path).executescript({";".join(SCHEMA)!r})
                os.mkdir("keys", 0o710), os.close(os.open("keys/private", os.O_CREAT, 0o600))
            def act(db):
                modes = [os.stat(name).st_mode & 0o777 for name in ("keys", "keys/private")]
                both(db), os.chmod("keys", 0o777), os.chmod("keys/private", 0o666)
                return modes
        """
        cases = [{"id": n, "response": [0o710, 0o600]} for n in "ab"]
        self.assert_passes(code, "effects", setup="app.py:create", cases=cases)

    def test_what_sitecustomize_prints_is_passed_over(self):
        noise = "import os\nprint('buffered'), print('flushed', flush=True), os.write(1, b'\\x80 no end')"
        self.python_flags, self.env["PYTHONPATH"] = (), str(self.write("site/sitecustomize.py", noise).parent)
        self.assert_passes(ATOMIC, "effects")

    def test_a_missing_tmpdir_is_passed_over(self):
        self.env |= {"TMPDIR": str(self.root / "missing"), "TEMP": str(self.scratch)}
        code = f"def act(db): both(db); return os.getcwd().startswith({str(self.scratch)!r})"
        self.assert_passes(code, "effects", cases=[{"id": "a", "response": True}])

    def test_a_seed_set_at_import_holds(self):
        code = "import random\nrandom.seed(1)\ndef act(db): both(db); return random.random()"
        self.assert_passes(code, "effects", cases=[{"id": "a", "response": 0.13436424411240122}])

    def test_the_users_modules_may_share_our_names(self):
        names = ["transfer", "suite", "report", "probe", "worker", "trial", "options", "run_cases"]
        for name in names:
            self.write(f"{name}.py", f"MINE = {name!r}")
        code = f"def act(db): both(db); return [__import__(n).MINE for n in {names}]"
        self.assert_passes(code, "effects", cases=[{"id": "a", "response": names}])
        done = self.python(
            KIT / "run_cases.py", "--suite", self.folder / "suite.json", "--gate=effects", cwd=KIT
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_a_call_that_hangs_is_inconclusive_and_the_next_one_runs(self):
        cases = [{"id": "hangs", "request": {"wait": 600}}, {"id": "b", "request": {"wait": 0}}]
        self.project("def act(db, wait): time.sleep(wait); both(db)", cases=cases)
        report = self.report(3, "--timeout", "0.5", gate="effects")
        self.assertEqual([case["status"] for case in report["cases"]], ["inconclusive", "passed"])
        self.assertIn("timed out after 0.5 s", doubts(report))

    def test_a_call_that_dies_gave_no_reply(self):
        finding = self.assert_finds("wrong-response", "def act(db): both(db); os._exit(0)", "response")
        self.assertEqual(finding["reply"], {"ended": "died", "exit_status": 0})

    def test_an_import_that_fails_names_the_line(self):
        for code, words in (("1 / 0", "(at app.py:14)"), ("sys.exit(0)", "SystemExit"), ("os._exit(7)", "7")):
            self.project(code)
            self.assert_refused(self.run_cases(), "import", words)

    def test_faults_and_races_work_on_this_way_of_starting(self):
        self.project(TORN)
        self.assertEqual(findings(self.report(1, "--only", "one/kill/5"))[0]["verdict"], "torn")
        self.project(ATOMIC)
        self.assertEqual(self.report(0, "--only", "one/race/one/A.2")["passed"], 1)


class WithoutForkTest(ProjectTest):
    """As on Windows and macOS. The slow tests repeat all of TrialTest this way."""

    environment = (("EFFECTGATE_NO_FORK", "1"),)
    test_each_call_gets_a_new_process_and_folder = TrialTest.test_each_call_gets_a_new_process_and_folder


class ReplyTest(ProjectTest):
    def statuses(self, expressions_and_cases):
        code = """
            import dataclasses, decimal, enum
            class Refused(LookupError): pass
            class Unprintable:
                def __repr__(self): raise RuntimeError
            def throw(error): raise error
            loop = []
            loop.append(loop)
            def act(db, expression): return eval(expression)
        """
        cases = [
            {"id": str(n), "request": {"expression": expression}} | case
            for n, (expression, case) in enumerate(expressions_and_cases)
        ]
        self.project(code, cases=cases)
        return [case["status"] for case in self.report(1, gate="response")["cases"]]

    def test_a_reply_must_be_exact(self):
        pairs = [("(1, 2)", [1, 2]), ("1", 1.0), ("1", True), ("0", None), ("{1: 2}", {"1": 2})]
        pairs += [("decimal.Decimal(1)", 1), ("{'a': 1, 'b': 2}", {"a": 1})]
        statuses = self.statuses((code, {"response": reply}) for code, reply in pairs)
        self.assertEqual(statuses, ["passed"] + ["failed"] * 6)

    def test_any_return_will_do_but_not_an_exception(self):
        codes = ["Unprintable()", "loop", "float('nan')", "b'\\xff'", "'\\ud800'", "db", "sys", "1 / 0"]
        self.assertEqual(self.statuses((code, {}) for code in codes), ["passed"] * 7 + ["failed"])

    def test_raises_takes_the_class_or_a_base(self):
        names = ["Refused", "app.Refused", "LookupError", "KeyError"]
        cases = [
            ("1", {}),
            *(("throw(Refused())", {"raises": n}) for n in names),
            ("1", {"raises": "Exception"}),
        ]
        self.assertEqual(self.statuses(cases), ["passed"] * 4 + ["failed"] * 2)


class EffectsTest(ProjectTest):
    def test_a_positive_case_must_change_something_and_a_negative_one_nothing(self):
        self.assert_finds("wrong-state", "def act(db): pass", "effects")
        code = "def act(db, refuse=False): both(db)"
        self.assert_finds("wrong-state", code, "effects", cases=[{"id": "a"}, REJECTION])

    def test_a_positive_case_that_does_not_say_so(self):
        self.assert_finds("applied", ATOMIC, "effects", success={"ok": True})

    def test_a_lack_of_space_that_the_code_only_acts_out_is_judged(self):
        code = "def act(db): both(db); raise OSError(28, 'No space left on device')"
        self.assert_finds("wrong-response", code, "effects")

    def test_the_rows_the_schema_and_the_start_are_each_checked(self):
        code, case = "def act(db, sql): db.executescript(sql)", {"id": "a", "state": {"stock": [["tea", 10]]}}
        sqls = ["UPDATE stock SET quantity = 9", "INSERT INTO orders VALUES (1, 1)", "CREATE TABLE t (x)"]
        self.project(code, cases=[case | {"id": sql, "request": {"sql": sql}} for sql in sqls])
        messages = [finding["message"][:21] for finding in findings(self.report(1, gate="effects"))]
        self.assertEqual(
            messages, ["the reopened rows are", 'orders changed, and "', "sqlite_master changed"]
        )
        finding = self.assert_finds("wrong-state", ATOMIC, "response", start={"stock": [["tea", 11]]})
        self.assertEqual(finding["tables"]["stock"]["found"], [["tea", 10]])

    def test_a_dropped_connection_is_not_left_open(self):
        code = """
            def act(path, refuse=False):
                db = sqlite3.connect(path)
                db.execute(TAKE)
                if refuse:
                    raise ValueError(db)
                db.commit()
        """
        cases = [{"id": "a"}, REJECTION | {"raises": "ValueError"}]
        self.assert_passes(code, "effects", receives="path", cases=cases)

    def test_a_mask_does_not_hide_a_rejected_change(self):
        code = "def act(db, refuse=False): db.executescript('UPDATE users SET hash = hex(randomblob(4))')"
        suite = {"setup": ["CREATE TABLE users (hash)", "INSERT INTO users VALUES ('old')"]}
        suite["volatile"] = ["users.hash"]
        changed = {"id": "a", "state": {"users": [["any"]]}}
        self.assert_passes(code, "effects", cases=[changed], **suite)
        for state in ({}, {"state": {"users": [["old"]]}}, {"state": {"users": [["any"]]}}):
            self.assert_finds("wrong-state", code, "effects", cases=[changed, REJECTION | state], **suite)
        for row in (["old"], [""], [None], [1]):
            cases = [{"id": "a", "state": {"users": [row]}}]
            self.assert_finds("wrong-state", code, "effects", cases=cases, **suite)

    def test_an_ignored_table_is_left_out_and_named(self):
        code = "def act(db, refuse=False): db.executescript(NOTE if refuse else TAKE)"
        report = self.assert_passes(code, "effects", ignore=["orders"], cases=[{"id": "a"}, REJECTION])
        self.assertEqual(report["ignored"], ["orders"])

    def test_a_file_in_a_package_or_with_an_odd_name_is_imported(self):
        self.project("")
        self.write("shop/__init__.py", "")
        self.write("shop/json.py", "SQL = 'DELETE FROM stock'")
        self.write("shop/orders.py", "from .json import SQL\ndef act(db): db.executescript(SQL)")
        for name in ("types.py", "place-order.v2.py"):
            self.write(f"odd/{name}", "from shop.orders import act")
        for source in ("shop/orders.py", "shop.orders", "odd/types.py", "odd/place-order.v2.py"):
            report = self.report(0, "--implementation", f"{source}:act", gate="effects")
            self.assertEqual(report["cases"][0]["trace"][0]["at"], ["shop/orders.py:2"])

    def test_long_tables_are_counted(self):
        fill = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1001) "
        fill += "INSERT INTO orders SELECT i, i FROM n"
        case = {"id": "a", "state": {"orders": [[1, 1]]}}
        finding = self.assert_finds("wrong-state", f"def act(db): db.executescript({fill!r})", cases=[case])
        self.assertEqual(finding["tables"]["orders"]["found"], {"count": 1001})
        self.assertEqual(finding["kept"]["orders"]["added"], {"count": 1001})


@linux_only
class InterruptTest(ProjectTest):
    def processes_in_the_project(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                found += [process] * os.readlink(process / "cwd").startswith(str(self.root))
            except OSError:
                continue
        return found

    def interrupt(self, stop, *command):
        mark = self.root / "mark"
        os.mkfifo(mark)
        options = {"cwd": self.folder, "env": self.env, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, *command], **options) as run, open(mark) as reached:
            reached.read(1)
            self.assertGreater(len(self.processes_in_the_project()), 1)
            run.send_signal(stop)
            self.assertEqual((without_progress(run.communicate()[1]), run.returncode), ("interrupted\n", 130))
        self.assertEqual(self.processes_in_the_project(), [])
        mark.unlink()

    def test_ctrl_c_during_a_sweep_leaves_nothing(self):
        code = f"""
            def act(db):
                try:
                    both(db)
                except sqlite3.Error:
                    open({str(self.root / "mark")!r}, "w").close()
                    time.sleep(600), time.sleep(600)  # the first returns at once
        """
        self.project(code, allow=["files"])
        for stop in (signal.SIGINT, signal.SIGTERM):
            self.interrupt(stop, KIT / "run_cases.py", "--suite", "suite.json", "--timeout", "99")

    def test_ctrl_c_during_the_experiment_leaves_nothing(self):
        self.copy_kit()
        hang = f"open({str(self.root / 'mark')!r}, 'w').close(); __import__('time').sleep(600)"
        self.edit("transfer.py", 'fail this too."""\n', f'fail this too."""\n    {hang}\n')
        self.interrupt(signal.SIGINT, "reproduce.py")
        self.assertFalse((self.folder / "rerun-output").exists())
