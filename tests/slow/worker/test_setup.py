"""The key "before", with logins, coroutines, threads and races."""

import textwrap

from tests.support import COUNTER, SCHEMA, ProjectTest, findings, needs_libraries, verdicts

SESSIONS = [*SCHEMA, "CREATE TABLE sessions (key, seen)"]
LOG_IN = """
def log_in(path):
    db, key = sqlite3.connect(path), os.urandom(9).hex()
    with db:
        %s
        db.execute("INSERT INTO sessions VALUES (?, ?)", [key, time.time()])
    return db, key
"""
WITH_A_LOGIN = {"before": "app.py:log_in", "setup": SESSIONS}


class LoginTest(ProjectTest):
    def test_a_logout_removes_a_row_that_differs_in_each_trial(self):
        code = """
def act(client):
    db, key = client
    with db:
        db.execute("DELETE FROM sessions WHERE key = ?", [key]); %s
        db.execute(NOTE)
"""
        report = self.assert_passes(LOG_IN % "pass" + code % "pass", "races", **WITH_A_LOGIN)
        self.assertEqual(report["masked"], ["sessions.key", "sessions.seen"])
        finding = self.assert_finds("torn", LOG_IN % "pass" + code % "db.commit()", **WITH_A_LOGIN)
        self.assertEqual(finding["accept"]["kept"], ["sessions"])

    def test_each_caller_has_its_own_and_every_run_comes_after_both(self):
        code = """
def act(client):
    db, key = client
    with db:
        db.execute("INSERT INTO orders (note) SELECT count(*) FROM sessions")
        return db.execute("SELECT rowid FROM sessions WHERE key = ?", [key]).fetchone()[0]
"""
        self.assert_passes(LOG_IN % "pass" + code, "races", **WITH_A_LOGIN)
        replay = self.report(0, "--only", "one/race/one/B.1")["cases"][0]["replay"]
        self.assertEqual(replay["replies"], {"A": {"returned": 1}, "B": {"returned": 2}})
        self.assertEqual(replay["kept"]["orders"]["added"], [[1, 2], [2, 2]])

    def test_an_expiry_in_whole_seconds_that_the_call_extends(self):
        code = """
def act(client):
    db, key = client
    with db: db.execute("UPDATE sessions SET seen = seen + 60 WHERE key = ?", [key]); db.execute(TAKE)
"""
        log_in = LOG_IN.replace("time.time()", "int(time.time()) + 3600") % "time.sleep(0.02)"
        self.assert_passes(log_in + code, "races", **WITH_A_LOGIN)

    def test_a_lost_update_behind_it(self):
        self.assert_needs_the_lock(COUNTER, before="sqlite3:connect")

    def test_a_race_that_only_the_second_caller_can_lose(self):
        code = """
def act(client):
    db, key = client
    if db.execute("SELECT rowid FROM sessions WHERE key = ?", [key]).fetchall() == [(1,)]:
        with db: db.execute(TAKE)
    else:
        ((quantity,),) = db.execute("SELECT quantity FROM stock").fetchall()
        with db: db.execute("UPDATE stock SET quantity = ?", [quantity - 1])
"""
        finding = self.assert_finds("race", LOG_IN % "pass" + code, "races", **WITH_A_LOGIN)
        self.assertRegex(finding["trial"], r"/B\.\d$")

    def test_a_second_login_that_ends_the_first_is_no_pass(self):
        code = """
def act(client):
    db, key = client
    return bool(db.execute("SELECT 1 FROM sessions WHERE key = ?", [key]).fetchall() and not both(db))
"""
        program = LOG_IN % 'db.execute("DELETE FROM sessions")' + code
        self.assert_doubts("has run for both callers", program, gate="races", **WITH_A_LOGIN)

    def test_one_that_cannot_run_twice_says_why_it_had_to(self):
        self.project(
            LOG_IN % """db.execute("INSERT INTO stock VALUES ('new', 1)")""" + "def act(c): both(c[0])",
            **WITH_A_LOGIN,
        )
        self.assert_refused(self.run_cases("--gate", "races"), "IntegrityError", "runs twice")

    def test_a_second_that_ticks_between_it_and_the_call_is_no_finding(self):
        code = """
            def touch(db): db.execute("UPDATE sessions SET seen = ?", [int(time.time())])
            def log_in(path):
                with sqlite3.connect(path) as db: touch(db)
                return db
            def act(db):
                try: db.execute("SELECT * FROM stock").fetchall()
                except sqlite3.Error: [time.sleep(1) for _ in "ab"]
                with db: touch(db); db.execute(NOTE)
        """
        self.project(code, before="app.py:log_in", setup=[*SESSIONS, "INSERT INTO sessions VALUES (1, 1)"])
        self.assertEqual(findings(self.report(3)), [])


class ShapesTest(ProjectTest):
    def test_a_coroutine_shares_its_loop_its_tasks_and_its_context(self):
        code = """
            import asyncio, contextvars
            user = contextvars.ContextVar("user")
            async def start(path):
                user.set("ann")
                db, queue = sqlite3.connect(path), asyncio.Queue()
                async def serve():
                    while answer := await queue.get():
                        answer.set_result(save(db, user.get()))
                return queue, asyncio.create_task(serve()), asyncio.get_running_loop()
            async def act(server):
                queue, _, loop = server
                assert loop is asyncio.get_running_loop() and user.get() == "ann"
                queue.put_nowait(answer := loop.create_future())
                return await answer
        """
        self.assert_passes(code, before="app.py:start")

    def test_a_task_that_the_call_abandons_is_cancelled_as_without_it(self):
        code = """
            import asyncio
            async def start(path): return sqlite3.connect(path)
            async def write(db, done):
                with db:
                    db.execute(TAKE)
                    await done.wait()
            async def act(db):
                task = asyncio.create_task(write(db, done := asyncio.Event()))
                await asyncio.sleep(0)
                db.execute("SELECT * FROM orders").fetchall()
                done.set()
                await task
        """
        self.assert_passes(code, before="app.py:start")

    def test_a_generator_gives_what_it_yields_and_is_not_closed(self):
        code = """
            %s def start(path):
                db = sqlite3.connect(path)
                try: yield db
                finally: db.close()
            %s def act(db): db.execute(TAKE); db.execute(NOTE); db.commit()
        """
        for word in ("", "async "):
            for manager in ("", f"from contextlib import *\n@{word.strip()}contextmanager"):
                program = manager + textwrap.dedent(code).replace("%s ", word)
                self.assert_finds("left-open", program, before="app.py:start")

    def test_its_own_thread_is_not_waited_for(self):
        code = """
            import threading
            def start(path):
                threading.Thread(target=time.sleep, args=[600], name="pool").start()
                return sqlite3.connect(path)
            def act(db): both(db)
        """
        notes = self.assert_passes(code, before="app.py:start")["notes"]
        self.assertEqual(notes, ["still running when one replied: pool"])

    def test_a_statement_that_it_has_cached_can_still_be_failed(self):
        code = """
            def count(db): return db.execute("SELECT count(*) FROM orders").fetchall()[0][0]
            def start(path): count(db := sqlite3.connect(path)); return db
            def act(db):
                try: count(db)
                except sqlite3.Error: return
                both(db)
        """
        self.assertIn("error", self.assert_finds("lost", code, before="app.py:start")["faults"])

    def test_with_receives_it_only_prepares(self):
        code = "def stub(path): os.environ['READY'] = '1'\ndef act(db): os.environ['READY']; both(db)"
        self.assert_passes(code, "effects", before="app.py:stub", receives="connection")

    def test_a_store_in_wal_mode_that_creates_its_own_tables(self):
        code = f"""
            def start(path):
                db = sqlite3.connect(path)
                if not db.execute("SELECT * FROM sqlite_master").fetchall():
                    db.executescript({";".join(["PRAGMA journal_mode = WAL", *SCHEMA])!r})
                return db
            def act(db): both(db)
        """
        self.assert_passes(code, "races", before="app.py:start", setup=[])
        self.env["EFFECTGATE_NO_FORK"] = "1"
        self.assert_passes(code, "effects", before="app.py:start", setup=[])

    def test_mistakes(self):
        code = """
            def act(db): both(db)
            def bare(): pass
            def fails(path): print("logging in"); 1 / 0
            def leaves_open(path): (db := sqlite3.connect(path)).execute(TAKE); return db
        """
        for suite, words in [
            ({"before": "app.py:fails"}, '"before" failed: ZeroDivisionError'),
            ({"before": "app.py:leaves_open"}, '"before" left a transaction open'),
            ({"before": "app.py:missing"}, "there is no function 'missing'"),
            ({"before": 3}, "before: must be"),
            ({"before": "sqlite3:connect", "connection": {}}, 'no effect with "before"'),
            ({"before": "sqlite3:connect", "implementation": "app.py:bare"}, 'add "receives"'),
        ]:
            with self.subTest(suite):
                self.project(code, **suite)
                self.assert_refused(self.run_cases(), words)

    @needs_libraries
    def test_a_connection_of_aiosqlite(self):
        self.python_flags = ()
        code = """
            async def act(db):
                try: await db.execute(TAKE); await db.execute(NOTE); await db.commit()
                except sqlite3.Error: %s; raise
        """
        self.assert_passes(code % "await db.rollback()", before="aiosqlite:connect")
        self.project(code % "pass", before="aiosqlite:connect")
        self.assertEqual(verdicts(self.report(1)), {"left-open"})
