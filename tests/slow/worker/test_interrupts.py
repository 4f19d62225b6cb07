"""The key "interrupts": where Ctrl-C arrives, and where it does not."""

from tests.support import ATOMIC, KIT, ProjectTest, findings, needs_libraries, verdicts

FORGETS = """
def work(db):
    try:
        db.execute(TAKE)
        db.execute(NOTE)
        db.commit()
    except Exception:
        db.rollback()
        raise
"""


class InterruptTest(ProjectTest):
    def test_it_is_opt_in(self):
        self.assert_passes(FORGETS + "act = work")
        self.assert_passes(FORGETS + "act = work", interrupts=False)
        self.assert_refused(self.run_cases("--only", "one/interrupt/3"), 'needs "interrupts"')
        self.project(ATOMIC, interrupts="yes")
        self.assert_refused(self.run_cases(), "interrupts: must be true or false")

    def test_the_corrected_transfer_does_not_promise_it(self):
        suite = (KIT / "cases.json").read_text(encoding="utf-8").replace("{", '{"interrupts": true,', 1)
        self.write("suite.json", suite)
        self.assertEqual(verdicts(self.report(1, "--implementation", "corrected")), {"left-open"})

    def test_the_grid_shows_where_the_code_asks_and_only_replays_it(self):
        self.project(FORGETS + "act = work", interrupts=True)
        report = self.report(1)
        marks = [row["faults"]["interrupt"] for row in report["cases"][0]["grid"]]
        self.assertEqual(marks, ["pass", None, "left-open", "left-open"])  # BEGIN and UPDATE are one request
        (again,) = findings(self.report(1, "--only", findings(report)[0]["trial"]))
        self.assertEqual(again["stopped"]["at"], [self.line_of("db.execute(NOTE)")])

    def test_it_waits_for_a_request_that_runs_a_statement(self):
        self.project(
            "def act(db):\n  db.commit(), db.rollback()\n  with db: db.execute(NOTE)", interrupts=True
        )
        replay = self.report(0, "--only", "one/interrupt/1")["cases"][0]["replay"]
        self.assertEqual(replay["reply"]["at"], self.line_of("db.execute(NOTE)"))

    def test_no_exit_and_no_rollback_is_interrupted(self):
        code = """
            import contextlib
            @contextlib.contextmanager
            def transaction(db):
                db.execute("SAVEPOINT s")
                try: yield
                except BaseException:
                    db.rollback()
                    raise
                try: db.execute("RELEASE s")
                except sqlite3.Error:
                    db.rollback()
                    raise
            def act(db, undo=()):
                if not undo:
                    with transaction(db): return db.execute(TAKE).rowcount
                db.execute("SAVEPOINT s")
                try:
                    for sql in undo: db.execute(sql)
                    db.rollback()
                except sqlite3.Error: db.rollback()
                return False
        """
        undos = [["ROLLBACK"], ["ROLLBACK TO s", "RELEASE s"], ["ROLLBACK TO s"]]
        cases = [{"id": str(undo), "request": {"undo": undo}, "kind": "negative"} for undo in undos]
        self.assert_passes(code, interrupts=True, cases=[{"id": "one"}, *cases])
        self.assert_passes(ATOMIC, interrupts=True)

    def test_code_that_handles_the_signal_is_not_interrupted(self):
        for handler in ("signal.SIG_IGN", "lambda *_: None", "signal.SIG_DFL"):
            code = f"import signal\ndef act(db): signal.signal(signal.SIGINT, {handler}), work(db)"
            self.assert_passes(FORGETS + code, interrupts=True)

    def test_a_commit_on_the_way_out_tears(self):
        code = """
            def act(db):
                with db:
                    try: db.execute(TAKE), db.execute(NOTE)
                    except KeyboardInterrupt: return "stopped"
        """
        self.assertEqual(self.assert_finds("torn", code, interrupts=True)["faults"], ["interrupt"])

    def test_another_thread_and_a_coroutine_that_does_not_wait_get_none(self):
        thread = """
from concurrent.futures import ThreadPoolExecutor
def connect(path): return sqlite3.connect(path, check_same_thread=False)
def act(db): ThreadPoolExecutor().submit(work, db).result()
"""
        coroutine = "connect = sqlite3.connect\nasync def act(db): work(db)"
        for code in (thread, coroutine):
            report = self.assert_passes(FORGETS + code, interrupts=True, connection="app.py:connect")
            self.assertIn(
                "one: no interrupt can arrive at its statements, so none was tried", report["notes"]
            )


@needs_libraries
class LibrariesTest(ProjectTest):
    python_flags = ()

    def test_a_coroutine_is_cancelled_where_it_waits_for_aiosqlite(self):
        code = """
            import aiosqlite, asyncio
            async def connect(path): return await aiosqlite.connect(path)
            async def work(db):
                try:
                    await db.execute(TAKE)
                    await db.commit()
                except %s:
                    await db.rollback()
                    raise
            async def act(db): await %s
        """
        suite = {"interrupts": True, "before": "app.py:connect"}
        finding = self.assert_finds("left-open", code % ("Exception", "work(db)"), **suite)
        self.assertEqual(finding["reply"]["raised"], "CancelledError")
        self.assert_passes(code % ("BaseException", "work(db)"), **suite)
        self.assert_passes(code % ("Exception", "asyncio.shield(work(db))"), **suite)

    def test_nor_while_an_async_block_ends(self):
        code = """
            import aiosqlite
            async def connect(path): return await aiosqlite.connect(path)
            class Transaction:
                def __init__(self, db): self.db = db
                async def __aenter__(self): pass
                async def __aexit__(self, error, *_):
                    try: await (self.db.rollback() if error else self.db.commit())
                    except sqlite3.Error:
                        await self.db.rollback()
                        raise
            async def act(db):
                async with Transaction(db): await db.execute(TAKE)
        """
        self.assert_passes(code, interrupts=True, before="app.py:connect")

    def test_sqlalchemys_blocks_pass(self):
        code = """
            from sqlalchemy import create_engine, text
            from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
            from sqlalchemy.orm import Session
            def connect(path): return create_engine(f"sqlite:///{path}")
            def act(engine):
                with Session(engine) as session, session.begin():
                    session.execute(text(TAKE)), session.execute(text(NOTE))
            async def connect_async(path):
                engine = create_async_engine(f"sqlite+aiosqlite:///{path}")
                async with engine.connect(): return async_sessionmaker(engine)
            async def act_async(sessions):
                async with sessions.begin() as session:
                    await session.execute(text(TAKE)), await session.execute(text(NOTE))
        """
        for end in ("", "_async"):
            names = {"before": f"app.py:connect{end}", "implementation": f"app.py:act{end}"}
            self.assertNotIn("no interrupt", str(self.assert_passes(code, interrupts=True, **names)["notes"]))
