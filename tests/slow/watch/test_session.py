"""`effectgate watch` on plain sqlite3: known answers, what is swept, and what it reports."""

import os
import sys
import unittest
from xml.etree import ElementTree

from tests.support import ATOMIC, TORN, findings, needs_libraries, rows
from tests.watching import PYTEST, UNITTEST, WatchTest, answers, can_watch

KNOWN = """
def atomic(db): both(db)
def torn(db):
    with db:  # early
        db.execute(TAKE)
    with db:
        db.execute(NOTE)
def lost(db):
    try: both(db)
    except sqlite3.Error: pass
    return "saved"
def reads(db): return count(db)
"""
NAMES = ("atomic", "torn", "lost", "reads")
FUNCTIONS = [f"--function=app:{name}" for name in NAMES]
TESTS = """
import unittest, app
class Shop(unittest.TestCase):
    def setUp(self):
        self.db = app.opened(%s)
        self.addCleanup(self.db.close)
""" + "".join(
    f"""
    def test_{name}(self):
        app.{name}(self.db)
        self.assertEqual(app.count(self.db), {int(name != "reads")})
"""
    for name in NAMES
)
DATABASES = ("'real.db'", "'real.db', 'WAL'", "':memory:'", "'file:shop?mode=memory&cache=shared', uri=True")


@can_watch
class KnownAnswersTest(WatchTest):
    def check(self, command):
        self.app(KNOWN)
        for database in DATABASES:
            with self.subTest(database):
                self.write("test_shop.py", TESTS % database)
                report = self.watch(1, *FUNCTIONS, command=command)
                self.assertEqual(answers(report), {"atomic": "passed", "torn": "torn", "lost": "lost"})
                (torn,) = [finding for finding in findings(report) if finding["verdict"] == "torn"]
                self.assertEqual(torn["committed_at"], self.line_of("# early"))
                self.assertEqual(torn["faults"], ["error", "lock", "disk", "kill"])
                self.assertEqual((list(torn["kept"]), list(torn["missing"])), (["stock"], ["orders"]))
                self.assertEqual(
                    [report["watch"][key] for key in ("calls", "swept", "wrote_nothing")], [4, 3, 1]
                )
        return next(case for case in report["cases"] if case["id"].endswith(" torn"))

    def assert_replays_alone(self, case):
        again = self.execute(case["command"])
        self.assertEqual(again.returncode, 1, again.stderr)
        self.assertIn("FAIL  app:torn: torn", again.stdout)
        self.assertIn("1 call: 1 swept", again.stdout)

    def test_under_unittest(self):
        case = self.check([*UNITTEST, "discover", "-s", "."])
        self.assertEqual(case["test"], "test_shop.Shop.test_torn")
        self.assert_replays_alone(case)

    @needs_libraries
    def test_under_pytest(self):
        case = self.check([*PYTEST, "test_shop.py"])
        self.assertEqual(case["test"], "test_shop.py::Shop::test_torn")
        self.assert_replays_alone(case)

    @needs_libraries
    def test_a_function_in_a_file_that_pytest_loads_itself(self):
        self.app(TORN)
        self.write("test_it.py", "import app\ndef buy(db): app.act(db)\ndef test(): buy(app.opened())")
        self.assertEqual(answers(self.watch(1, "--function", "test_it:buy", command=PYTEST)), {"buy": "torn"})

    def test_in_a_child_process_of_the_command(self):
        self.app(TORN, "act(db)")
        report = self.watch(
            1, "--function", "app:act", command=["sh", "-c", f"'{sys.executable}' script.py; true"]
        )
        self.assertEqual(report["cases"][0]["id"], "script.py:3 act")
        self.assertIn("app:act: torn", self.replay(self.done.stdout, "").stdout)

    def test_a_connection_that_the_call_opens(self):
        code = TORN.replace("(db):", "(path):\n    db = sqlite3.connect(path, uri=True)", 1)
        for script in (
            "db.close(); act('real.db')",
            "act(f'file:{os.getcwd()}/./real.db?mode=rw')",
            "db.execute('PRAGMA journal_mode = WAL'); both(db); act('real.db')",
            "name = 'file:m?mode=memory&cache=shared'; db = opened(name, uri=True); act(name)",
        ):
            with self.subTest(script):
                self.assertEqual(answers(self.watch_act(1, code, script)), {"act": "torn"})

    def test_two_databases_are_not_one_transaction(self):
        code = "def act(one, other): both(one); both(other)"
        (finding,) = findings(self.watch_act(1, code, "act(db, opened('z.db'))"))
        self.assertEqual(list(finding["kept"]), ["orders", "stock"])
        self.assertRegex(" ".join(finding["missing"]), r"^z\.db~\w+:orders z")
        (finding,) = findings(self.watch_act(1, code, "act(db, opened('z.db'))", "--ignore", "orders"))
        self.assertNotIn("orders", str([*finding["kept"], *finding["missing"]]))

    def test_a_trial_has_the_connections_settings(self):
        code = """
        class Own(sqlite3.Connection): pass
        def act(db):
            row = db.execute("SELECT twice(2) n, 'b' < 'a' COLLATE backwards, 'a' LIKE 'A', 'x'").fetchone()
            assert (row["n"], *row, db.tag, type(db)) == (4, 4, 1, 0, b"x", "mine", Own)
            assert db.execute("PRAGMA foreign_keys").fetchone()[0] and db.isolation_level == "IMMEDIATE"
            both(db)
        """
        script = """
        db = opened(factory=Own)
        db.create_function("twice", 1, lambda n: 0)
        db.create_function("twice", 1, lambda n: 2 * n)
        db.create_collation("backwards", lambda a, b: (a < b) - (a > b))
        db.executescript("PRAGMA foreign_keys = ON; PRAGMA case_sensitive_like = 1")
        db.executescript("BEGIN; PRAGMA foreign_keys = 0; END")
        db.row_factory, db.text_factory, db.tag, db.isolation_level = sqlite3.Row, bytes, "mine", "IMMEDIATE"
        act(db)
        """
        self.assertEqual(answers(self.watch_act(0, code, script)), {"act": "passed"})

    def test_rows_that_the_test_has_not_committed_are_in_the_start(self):
        modes = ["", "mode='WAL'"] + ["'real.db', 'DELETE'); db.autocommit = (False"] * (
            sys.version_info >= (3, 12)
        )
        for mode in modes:
            with self.subTest(mode):
                script = (
                    f"db.close(); db = opened({mode}); db.execute('UPDATE stock SET quantity = 5'); act(db)"
                )
                (finding,) = findings(self.watch_act(1, TORN, script))
                self.assertEqual(finding["kept"]["stock"]["added"], [["tea", 4]])
                self.assertEqual(rows(self.folder / "real.db", "SELECT quantity FROM stock"), [(4,)])

    def test_methods_coroutines_and_kept_references(self):
        code = """
        class Base:
            def inherited(self, db): both(db)
        class Store(Base):
            @classmethod
            def of_the_class(cls, db): both(db)
            async def awaited(self, db): save(db); save(db)
        def inner(db): save(db)
        def listed(db): inner(db); inner(db)
        HANDLERS = [listed]
        """
        script = """
        import asyncio
        store = Store()
        store.inherited(db), store.of_the_class(db), asyncio.run(store.awaited(db)), HANDLERS[0](db)
        """
        self.app(code, script)
        names = ("Store.inherited", "Store.of_the_class", "Store.awaited", "listed", "inner")
        report = self.watch(1, *(f"--function=app:{name}" for name in names))
        self.assertEqual(answers(report), dict(zip(names, ("passed", "passed", "lost torn", "lost torn"))))
        self.assertEqual(report["notes"][0], "--function app:inner: no test called it, outside another call")


@can_watch
class WhatIsSweptTest(WatchTest):
    def census(self, report, *keys):
        return [report["watch"][key] for key in keys]

    def test_like_calls_are_swept_once(self):
        report = self.watch_act(0, ATOMIC, "for _ in range(4): act(db)\nact(db)")
        self.assertEqual(self.census(report, "calls", "swept", "repeats"), [5, 1, 4])

    def test_a_loop_is_swept_for_one_round_and_for_two(self):
        code = """
        def act(db, rounds):
            for _ in range(rounds):
                with db: db.execute(NOTE)
        """
        report = self.watch_act(1, code, "for rounds in range(5): act(db, rounds)")
        self.assertEqual(answers(report), {"act #2": "passed", "act #3": "torn"})

    def test_the_same_writes_from_another_line_are_swept_again(self):
        code = """
        def act(db, quietly):
            if not quietly: return both(db)
            try: both(db)
            except sqlite3.Error: pass
        """
        self.assertEqual(
            answers(self.watch_act(1, code, "act(db, 0); act(db, 1)")), {"act": "passed", "act #2": "lost"}
        )

    def test_a_write_that_changed_nothing_does_not_stand_for_one_that_does(self):
        code = """
        def act(db, quantity):
            with db: db.execute(NOTE)
            with db: db.execute("UPDATE stock SET quantity = ?", [quantity])
        """
        self.assertEqual(
            answers(self.watch_act(1, code, "act(db, 10); act(db, 3)")), {"act": "passed", "act #2": "torn"}
        )

    def test_a_time_that_the_test_has_just_written_is_no_standard(self):
        code = "def act(db): assert save(db, int(time.time()))"
        self.watch_act(0, code, "time.sleep(1 - time.time() % 1); save(db, int(time.time())); act(db)")

    def test_a_rejection_that_rolls_back_is_swept(self):
        code = """
        def act(db):
            try: db.execute(TAKE); db.execute(NOTE); db.rollback(); return False
            finally: db.commit()
        """
        report = self.watch_act(1, code, "act(db)")
        self.assertEqual((report["cases"][0]["kind"], answers(report)), ("negative", {"act": "torn"}))

    def test_each_stack_that_commits_too_early_is_a_finding_in_one_block(self):
        code = """
        def step(db, sql):
            with db: db.execute(sql)
        def act(db, more):
            step(db, NOTE)  # harmless
            step(db, NOTE)  # real
            for _ in range(8): step(db, NOTE)  # loop
            step(db, TAKE)
            if more: count(db); step(db, "UPDATE stock SET sku = sku")
        """
        found = findings(self.watch_act(1, code, "act(db, 0); db = opened(); act(db, 1)"))
        callers = sorted({finding["committed"][0]["at"][1] for finding in found})
        self.assertEqual(callers, sorted(map(self.line_of, ("# harmless", "# real", "# loop"))))
        self.assertEqual([finding["also"] for finding in found], [["script.py:3 act #2"]] * len(found))
        self.assertEqual(self.done.stdout.count("FAIL"), 1)
        self.assertRegex(self.done.stdout, r"app:act: torn, at 3 commits\n  fix +one transaction in act\(\)")

    def test_stacks_that_differ_only_deep_down(self):
        code = """
        def down(db, levels):
            if levels: return down(db, levels - 1)
            with db: db.execute(NOTE)
        def act(db):
            down(db, 6)
            down(db, 6)
            both(db)
        """
        self.assertEqual(
            [len(f["committed"][0]["at"]) for f in findings(self.watch_act(1, code, "act(db)"))], [8, 8]
        )

    def test_a_like_call_gets_a_second_chance_if_the_first_differed_from_the_real_one(self):
        code = (
            "REAL = os.getpid()\ndef act(db, odd): both(db); both(db); return not odd or os.getpid() == REAL"
        )
        report = self.watch_act(1, code, "act(db, True); act(db, False)")
        self.assertEqual(answers(report), {"act": "inconclusive", "act #2": "torn"})

    def test_tables_that_are_made_on_first_use_are_only_counted(self):
        code = """
        def act(path):
            db = sqlite3.connect(path)
            db.execute("CREATE TABLE %s orders (note)")
            %s
        """
        script = "os.path.exists('new.db') and os.remove('new.db'); act('new.db')"
        note = "with db: db.execute(NOTE)"
        report = self.watch_act(0, code % ("IF NOT EXISTS", note), script)
        self.assertEqual(report["watch"]["unjudged"], {"first-use": 1})
        self.assertEqual(answers(self.watch_act(1, code % ("", note), script)), {"act": "torn"})
        self.assertEqual(
            answers(self.watch_act(1, code % ("IF NOT EXISTS", "save(db)"), script)), {"act": "torn"}
        )

    def test_a_table_with_a_random_name_is_no_difference(self):
        code = """
        def act(db):
            new = "orders_" + os.urandom(8).hex()
            with db:
                db.executescript(f"BEGIN; CREATE TABLE {new} (x); INSERT INTO {new} VALUES (1)")
                db.execute(f"DROP TABLE {new}"), db.execute(NOTE)
        """
        self.assertEqual(self.census(self.watch_act(0, code, "act(db); act(db)"), "swept", "repeats"), [1, 1])

    def test_ignore_leaves_a_table_out(self):
        report = self.watch_act(0, TORN, "act(db)", "--ignore", "orders", "--ignore", "typo")
        self.assertEqual(
            (report["ignored"], report["notes"]), (["orders", "typo"], ["--ignore typo: no call wrote to it"])
        )

    def test_what_is_only_counted_is_listed_by_endpoint_with_its_reason(self):
        report = self.watch_act(0, "def act(db): db.execute(NOTE); db.commit(); return count(db)", "act(db)")
        self.assertEqual(report["watch"]["unjudged"], {"applied": 1, "left-open": 1})
        self.assertRegex(self.done.stdout, "only counted as applied, since an exception .*: app:act\n")

    def test_a_like_call_gets_faults_only_at_its_new_lines(self):
        code = """
        def act(db, looks):
            try: looks and count(db)
            except sqlite3.Error: return "saved"
            both(db); return "saved"
        """
        report = self.watch_act(1, code, "act(db, False); act(db, True); act(db, True)")
        self.assertEqual(answers(report), {"act": "passed", "act #2": "lost"})
        self.assertEqual(self.census(report, "swept", "repeats"), [2, 1])
        self.assertLess(*(case["trials"] for case in reversed(report["cases"])))

    def test_with_nothing_swept_it_suggests_the_functions_that_wrote(self):
        self.app(ATOMIC + "\ndef again(db): act(db)", "act(db); again(db); db.execute(NOTE)")
        self.watch(3, "--junit", "junit.xml")
        self.assertIn(
            "add: --function app:act --function app:again --function app:opened\n", self.done.stdout
        )
        self.assertIn("INCONCLUSIVE  no call was swept", self.done.stdout)
        self.assertEqual(ElementTree.parse(self.folder / "junit.xml").find("*").get("errors"), "1")


@can_watch
class InconclusiveTest(WatchTest):
    def test_each_guard(self):
        deeds = {
            "change a file": "open('mail.txt', 'a').close()",
            "start a process": "os.system('true')",
            "connect or send": "import socket; socket.socket(socket.AF_UNIX).connect_ex('nobody')",
        }
        for words, deed in deeds.items():
            with self.subTest(words):
                self.assert_cause("guard", f"tried to {words}", f"def act(db): both(db); {deed}", "act(db)")

    def test_a_guard_on_a_call_that_writes_only_scratch_is_no_loss(self):
        code = "def act(db, n): both(db) if n else (opened(':memory:'), open('export.txt', 'w').close())"
        self.assertEqual(answers(self.watch_act(0, code, "act(db, 0); act(db, 1)")), {"act #2": "passed"})

    def test_a_database_that_is_opened_only_under_a_fault(self):
        code = """
        def act(db):
            try: both(db)
            except sqlite3.Error: save(sqlite3.connect("errors.db")); raise
        """
        self.assert_cause(
            "guard", "that the first clean run did not", code, "opened('errors.db').close(); act(db)"
        )
        self.assertEqual(rows(self.folder / "errors.db", "SELECT * FROM orders"), [])

    def test_temp_tables_and_attach(self):
        for sql in ("CREATE TEMP TABLE t (x)", "ATTACH 'other.db' AS other"):
            with self.subTest(sql):
                self.assert_cause("temp-or-attach", "can't copy", ATOMIC, f"db.execute({sql!r}); act(db)")
        code = """def act(db): db.execute("ATTACH 'other.db' AS other"); both(db)"""
        self.assert_cause("temp-or-attach", "attaches a database", code, "act(db)")

    def test_those_of_another_connection_or_of_the_past_do_not_count(self):
        script = """
        other = opened(":memory:"); other.execute("CREATE TEMP TABLE t (x)")
        db.executescript("CREATE TEMP TABLE t (x); DROP TABLE t; VACUUM")
        act(db)
        """
        self.watch_act(1, TORN, script)

    def test_a_thread_that_did_not_survive_the_fork(self):
        code = """
        import concurrent.futures, queue
        pool, done = concurrent.futures.ThreadPoolExecutor(1), queue.SimpleQueue()
        def act(db): both(db); %s
        """
        script = "pool.submit(print).result(); act(db)"
        self.assert_cause("thread", "waits for a thread", code % "pool.submit(print).result()", script)
        script = "pool.submit(lambda: done.put(time.sleep(0.5))); act(db)"
        self.assert_cause("thread", "timed out after 1 s", code % "done.get()", script, "--timeout", "1")

    def test_work_that_is_handed_to_such_a_thread_unless_it_is_a_log(self):
        code = """
        import logging.handlers, queue, threading
        jobs = queue.Queue()
        threading.Thread(target=jobs.get, daemon=True).start()
        time.sleep(0.2)
        logging.root.addHandler(logging.handlers.QueueHandler(jobs))
        def act(db): both(db); %s
        """
        self.assert_cause("thread", "hands work to it", code % "jobs.put(1)", "act(db)")
        self.watch_act(0, code % "logging.error('x')", "act(db)")

    def test_work_that_is_handed_to_a_task_of_the_tests_loop(self):
        code = """
        import asyncio
        async def act(db, jobs): both(db); jobs.put_nowait(1)
        async def test(db):
            task = asyncio.create_task((jobs := asyncio.Queue()).get())
            await asyncio.sleep(0), await act(db, jobs), await task
        """
        self.assert_cause("thread", "hands work to it", code, "asyncio.run(test(db))")

    def test_a_thread_that_writes_after_the_reply(self):
        code = """
        import threading
        def later(): time.sleep(0.2); save(sqlite3.connect("real.db"))
        def act(db): both(db); threading.Thread(target=later, daemon=True).start()
        """
        self.assert_cause("thread", "wrote after the reply", code, "act(db)")

    def test_a_worker_that_polls(self):
        code = """
        import threading
        jobs, done = [], threading.Semaphore(0)
        def worker():
            db = sqlite3.connect("real.db")
            while True:
                db.execute(TAKE + " WHERE 0"), db.commit(), time.sleep(0.01)
                if jobs: jobs.pop()(db), done.release()
        def finish(db, sql=NOTE, *values):
            with db: db.execute(sql, values)
        def cached(db):
            for has_work in False, True:
                for sql in TAKE, "DELETE FROM orders": finish(db, sql + " WHERE ?", has_work)
        def aside(db):
            thread = threading.Thread(target=finish, args=[sqlite3.connect("real.db", 5, 0, "", False)])
            thread.start(), thread.join()
        def act(db, job): both(db); job and jobs.append(job)
        """
        script = "threading.Thread(target=worker, daemon=True).start(); jobs.append(finish); done.acquire()\n"
        script += "%s; time.sleep(0.1)"
        for job in ("finish", "aside"):
            with self.subTest(job):
                twice = script % f"for _ in 1, 2: act(db, {job}); done.acquire()"
                self.assert_cause("thread", "this thread or task wrote to orders,", code, twice)
                self.watch_act(0, code, twice, "--ignore", "orders")
        self.watch_act(0, code, script % "act(db, None); aside(db)")
        self.assert_cause("thread", "wrote to stock,", code, script % "act(db, cached); done.acquire()")

    def test_a_thread_that_does_all_of_a_calls_work_after_the_reply(self):
        code = """
        import concurrent.futures, threading
        pool, replied = concurrent.futures.ThreadPoolExecutor(1), threading.Event()
        def later(): replied.wait(); save(sqlite3.connect("real.db"))
        thread = threading.Thread(target=later, daemon=True)
        def act(db, now): both(db) if now else %s
        """
        script = "pool.submit(print); act(db, True); act(db, False); replied.set(); "
        for start, wait in {
            "pool.submit(later)": "pool.shutdown()",
            "thread.start()": "thread.join()",
        }.items():
            self.assert_cause("thread", "wrote to orders", code % start, script + wait)

    def test_a_task_that_polls_and_one_that_the_test_runs(self):
        code = """
        import asyncio
        async def act(db): both(db)
        async def seed(db): save(db)
        async def worker(db):
            while not count(db): await asyncio.sleep(0)
            save(db)
        async def test(db):
            task = asyncio.create_task(worker(db)); await act(db); await task
        """
        self.assert_cause("thread", "wrote to orders", code, "asyncio.run(test(db))")
        self.watch_act(0, code, "asyncio.run(act(db)); asyncio.run(seed(db))")

    def test_a_call_that_overlaps_another_unless_that_has_made_it(self):
        code = """
        import threading
        begun, ended, REAL = threading.Event(), threading.Event(), os.getpid()
        def inner(work): work(sqlite3.connect("real.db"))
        def act(db):
            both(db)
            if os.getpid() == REAL: begun.set(), ended.wait()
        """
        script = "threading.Thread(target=lambda: (begun.wait(), inner(%s), ended.set())).start(); act(db)"
        self.assert_cause("thread", "overlaps another call", code, script % "both", "--function=app:inner")
        self.watch_act(0, code, script % "count", "--function=app:inner")
        code += """
        def act(db):
            thread = threading.Thread(target=inner, args=[lambda db: saved.append(save(db))])
            saved = []; thread.start(), thread.join(); assert saved[0]
        """
        self.watch_act(0, code, "act(db)", "--function=app:inner")

    def test_commits_that_a_fixture_hides(self):
        uncommitted = "def act(db): db.execute(TAKE); db.execute(NOTE)"
        half = "def act(db): save(db); db.execute(TAKE)"
        for code, script in (
            (uncommitted, "act(db); db.rollback()"),
            (uncommitted, "db.isolation_level = None; db.execute('BEGIN'); act(db); db.rollback()"),
            (half, "act(db); db.rollback()"),
        ):
            with self.subTest(script):
                self.assert_cause("fixture", "a transaction that it does not end", code, script)

    def test_a_clean_trial_that_ends_otherwise_than_the_real_call(self):
        code = "FIRST = os.getpid()\ndef act(db):\n    is_real = os.getpid() == FIRST\n    "
        for words, rest in {
            "ends with the exception AssertionError": "assert is_real; both(db)",
            "ends with the reply False, and the real call with the reply True": "both(db); return is_real",
            "does not write to stock": "both(db) if is_real else save(db)",
            "does not write to orders, stock": "is_real and both(db)",
            "ended with no reply": "both(db) if is_real else os._exit(0)",
        }.items():
            with self.subTest(words):
                self.assert_cause("differs", words, code + rest, "both(db); act(db)")

    def test_what_the_gate_itself_cannot_judge(self):
        code = "def act(db):\n    with db: db.execute('UPDATE stock SET quantity = ?', [os.getpid()])"
        self.assert_cause(
            "other", "clean runs differ in stock.quantity; leave its table or column out", code, "act(db)"
        )
        code = "def act(db):\n    with db: [db.execute(NOTE) for _ in range(6000)]"
        self.assert_cause("other", "runs 6,002 statements, and the limit is 5,000", code, "act(db)")


@can_watch
class CommandTest(WatchTest):
    def test_a_command_that_fails_is_exit_2_after_the_report(self):
        self.watch_act(2, TORN, "act(db); sys.exit(5)", "--junit", "junit.xml")
        self.assertIn(": torn", self.done.stdout)
        self.assertIn("error: the command failed with status 5", self.done.stderr)
        suite = ElementTree.parse(self.folder / "junit.xml").find("*")
        self.assertEqual([suite.get(key) for key in ("tests", "failures", "errors")], ["2", "1", "1"])

    def test_a_misspelt_function_is_no_pass(self):
        self.watch_act(2, ATOMIC, "act(db)", "--function", "app:atc")
        self.assertIn("error: --function app:atc: app has no atc", self.done.stderr)
        self.watch_act(2, ATOMIC, "act(db)", "--function", "app:TAKE")
        self.assertIn("that is a str", self.done.stderr)
        report = self.watch_act(3, ATOMIC, "act(db)", "--function", "ap:act")
        self.assertIn("ap:act: no test imported that module", report["watch"]["doubt"])

    def test_a_python_that_gets_no_probe_is_no_pass(self):
        self.app(TORN, "act(db)")
        report = self.watch(3, "--function", "app:act", command=[sys.executable, "-E", "script.py"])
        self.assertIn("no Python was seen", report["notes"][0])

    @unittest.skipUnless(os.environ.get("OLD_PYTHON"), "needs OLD_PYTHON, the path of Python 3.10")
    def test_a_command_on_an_older_python_runs_and_is_exit_2(self):
        done = self.execute(
            self.words(command=[os.environ["OLD_PYTHON"], "-c", "import sqlite3; open('ran', 'w').close()"])
        )
        self.assert_refused(done, "the command runs an older one")
        self.assertTrue((self.folder / "ran").exists())

    def test_bad_arguments(self):
        self.write("notes.json", '{"mine": 1}')
        for words, command in {
            "name the command": self.words(command=()),
            "can't be started": self.words(command=["no-such-program"]),
            "must be like shop.orders:place": self.words("--function", "app.py:act"),
            "exists and is no JSON report": self.words("--json", "notes.json"),
        }.items():
            self.assert_refused(self.execute(command), words)
        self.assertEqual((self.folder / "notes.json").read_text(), '{"mine": 1}')

    def test_the_projects_own_sitecustomize_still_runs(self):
        self.write("../site/sitecustomize.py", "IS_OURS = True")
        self.app(ATOMIC, "import sitecustomize; assert sitecustomize.IS_OURS; act(db)")
        words = self.words("--function", "app:act")
        done = self.execute(words, PYTHONPATH=f"{self.root / 'site'}:{self.env['PYTHONPATH']}")
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_no_framework_is_imported(self):
        frameworks = "django flask werkzeug starlette click aiosqlite pytest unittest asyncio".split()
        self.watch_act(0, ATOMIC, f"act(db); assert not sys.modules.keys() & {frameworks}")

    def test_a_watched_test_may_run_a_suite(self):
        self.project(ATOMIC)
        self.write("script.py", "import effectgate; effectgate.assert_atomic('suite.json')")
        self.assertIsNone(self.watch(3)["watch"]["error"])

    def test_a_long_temporary_path(self):
        (self.scratch / ("x" * 150)).mkdir()
        self.env["TMPDIR"] += "/" + "x" * 150
        self.watch_act(1, TORN, "act(db)")
        (self.scratch / ("x" * 150)).rmdir()
