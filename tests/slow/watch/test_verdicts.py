"""What watch must find and must not, with plain functions and commands."""

from tests.support import ATOMIC, TORN, doubts, findings, needs_libraries
from tests.watching import WatchTest, answers, can_watch


@can_watch
class FunctionsTest(WatchTest):
    def verdicts(self, code, script="act(db)", *flags, status=1):
        return answers(self.watch_act(status, code, script, *flags))

    def test_a_rejection_that_keeps_the_debit_shows_the_reply_the_commit_and_the_rows(self):
        code = """
        def act(db, sku):
            with db:  # commits
                db.execute(TAKE)
                if sku != "tea": return {"status": "rejected"}
                db.execute(NOTE)
            return {"status": "accepted"}
        """
        found = self.verdicts(code, "act(db, 'tea'); act(db, 'ghost')")
        self.assertEqual(found, {"act": "passed", "act #2": "wrong-state"})
        expected = r"""FAIL  app:act: wrong-state, with no fault
  fix +reject before the write in act\(\), or roll back +app.py:\d+
  wrote +UPDATE stock .*
  committed +COMMIT +%s
  reply +{"status": "rejected"}
  kept +stock  'tea': quantity 9 -> 8
  replay """
        self.assertRegex(self.done.stdout, expected % self.line_of("# commits"))

    def test_even_if_the_call_is_too_long_to_sweep(self):
        code = "def act(db):\n    with db: [db.execute(NOTE) for _ in range(6000)]; return False"
        self.assertEqual(self.verdicts(code), {"act": "wrong-state"})
        self.watch_act(0, code, "act(db)", "--accept")
        self.watch_act(0, code, "act(db)")

    def test_a_decline_that_comes_after_the_commit(self):
        code = """
        def act(db):
            try: both(db); return {"ok": True, "orders": count(db)}
            except sqlite3.Error: return {"ok": False}
        """
        self.assertEqual(self.verdicts(code), {"act": "applied"})

    def test_a_refusal_with_no_rollback(self):
        code = """
        def act(db):
            try: db.execute(TAKE); db.execute(NOTE); db.commit(); return True
            except sqlite3.Error: %s; return False
        """
        self.assertEqual(self.verdicts(code % "pass"), {"act": "left-open"})
        self.assertEqual(self.verdicts(code % "db.rollback()", status=0), {"act": "passed"})

    def test_a_write_that_is_never_committed_however_it_is_spelled(self):
        code = "def act(db): db = sqlite3.connect('real.db'); db.execute(%r).fetchall(); db.close()"
        for sql in ("DELETE FROM stock", "UPDATE stock SET quantity = 1 RETURNING sku"):
            self.assertEqual(self.verdicts(code % sql), {"act": "lost"})
        self.assertIn("commit the write in act() before the reply", self.done.stdout)
        self.verdicts(code % "DELETE FROM orders RETURNING id", status=0)

    def test_a_long_statement_keeps_its_returning(self):
        code = """
        def act(db):
            rows = db.execute("INSERT INTO orders (note) VALUES (?), (1) RETURNING id", ["x" * 3000])
            rows.fetchall(), db.commit()  # early
            both(db)
        """
        (finding,) = findings(self.watch_act(1, code, "act(db)"))
        self.assertEqual(finding["committed_at"], self.line_of("# early"))

    def test_a_timer_is_fired_so_that_its_write_is_seen(self):
        code = """
        import threading
        def act(db):
            timer = threading.Timer(600, lambda: save(sqlite3.connect(db.path)))
            timer.daemon = True; timer.start(); %s
        """.replace("db.path", "os.environ.get('EFFECTGATE_DATABASE', 'real.db')")
        for work in ("both(db)", "pass"):
            self.assert_cause("thread", "wrote after the reply", code % work, "act(db)")
        self.verdicts(code % "both(db); timer.cancel()", status=0)
        self.assert_doubts("wrote after the reply", code % "both(db)")

    def test_writers_outside_any_call_are_named_beside_a_pass_and_a_reader_is_not(self):
        code = """
        def act(db): both(db)
        def add(db): return db.execute(NOTE + " RETURNING id").fetchone()
        """
        report = self.watch_act(0, code, "act(db); add(db); count(db)")
        self.assertEqual(report["watch"]["writers"], ["app:add", "app:opened"])
        self.assertRegex(self.done.stdout, r"; 2 functions wrote outside any call\n\Z")

    def test_an_installed_writer_is_named_only_if_the_project_has_its_source(self):
        for name in ("../site-packages/ours.py", "../site-packages/theirs.py", "src/ours.py"):
            self.write(name, "def add(db): db.execute('DELETE FROM stock')")
        script = "sys.path.append(os.path.abspath('../site-packages')); import ours, theirs\n"
        report = self.watch_act(3, ATOMIC, script + "ours.add(db); db.rollback(); theirs.add(db)")
        self.assertEqual(report["watch"]["writers"], ["app:opened", "ours:add"])

    def test_a_function_inside_its_applications_transaction_is_part_of_that_caller(self):
        code = """
        def act(db):
            for sql in TAKE, NOTE: db.execute("SAVEPOINT s"), db.execute(sql), db.execute("RELEASE s")
        def outer(db):
            with db: db.execute("BEGIN"); act(db)
        def plain(db): db.execute(NOTE)
        def around(db):
            with db: plain(db)
        def atomic(db): both(db)
        """
        flags = "--function=app:plain", "--function=app:atomic"
        report = self.watch_act(0, code, "outer(db); around(db); atomic(db)", *flags)
        self.assertEqual(report["watch"]["writers"], ["app:around", "app:opened", "app:outer"])

    def test_fix_names_the_function_with_the_loop_and_not_the_one_that_commits(self):
        code = """
        def one(db):
            with db: db.execute(NOTE)
        def every(db):
            for _ in range(3): one(db)  # loop
        def act(db): every(db)
        """
        (finding,) = findings(self.watch_act(1, code, "act(db)"))
        self.assertEqual(finding["fix"], f"one transaction in every()  {self.line_of('# loop')}")

    def test_a_column_can_be_left_out(self):
        self.verdicts(TORN, "act(db)", "--ignore", "stock.quantity", status=0)
        self.assertEqual(self.verdicts(TORN, "act(db)", "--ignore", "orders.note"), {"act": "torn"})

    def test_a_logging_handlers_table_is_left_out_unless_it_commits_the_work_too(self):
        code = """
        import logging
        pending = []
        class ToTable(logging.Handler):
            def emit(self, record):
                with record.args[0] as db: [db.execute(sql) for sql in [*pending, NOTE]]; pending.clear()
        logging.root.addHandler(ToTable())
        def act(db):
            %s; logging.error("%%s", db)
            with db: db.execute("UPDATE user SET seen = 1")
        """
        script = "db.executescript('DROP TABLE IF EXISTS user; CREATE TABLE user AS SELECT 0 seen'); act(db)"
        self.assertIn("orders was left out", self.watch_act(0, code % "pass", script)["notes"][0])
        report = self.watch_act(1, code % "pending.append(TAKE)", script)
        self.assertEqual(answers(report), {"act": "torn"})
        self.assertNotIn("orders was left out", " ".join(report["notes"]))

    def test_a_call_that_talks_to_a_database_server_is_inconclusive(self):
        driver = "import socket\nclass Connection:\n    def connect(self): self.ends = socket.socketpair()"
        self.write("pymysql/connections.py", driver)
        code = """
        from pymysql.connections import Connection
        (server := Connection()).connect()
        def act(db, is_remote): server.ends[0].send(b"INSERT") if is_remote else count(db)
        """
        report = self.watch_act(3, code, "act(db, False); act(db, True)")
        self.assertEqual(
            (answers(report), report["watch"]["causes"]), ({"act #2": "inconclusive"}, {"driver": 1})
        )
        self.assertIn("through pymysql", doubts(report))


@can_watch
@needs_libraries
class FirstUseTest(WatchTest):
    def load(self, status, body):
        code = f"import click.testing, pathlib, sqlalchemy as sa\n@click.command()\ndef load():\n    {body}"
        self.app(code, "assert not click.testing.CliRunner().invoke(load).exit_code; os.remove('new.db')")
        return self.watch(status)

    def test_tables_that_an_orm_makes_when_they_are_missing(self):
        body = """item = sa.Table("item", sa.MetaData(), sa.Column("name", sa.Text, index=True))
    item.metadata.create_all(engine := sa.create_engine("sqlite:///new.db"))
    with engine.begin() as db: db.execute(item.insert().values(name="tea"))"""
        report = self.load(0, body.replace(", index=True", ""))
        self.assertEqual(report["watch"]["counted"]["first-use"], ["load"])
        # A repeat finds the table, and so never makes its index.
        self.assertEqual(answers(self.load(1, body)), {"command": "torn"})

    def test_rows_that_are_seeded_only_if_the_file_is_new(self):
        body = """is_new = not %s; db = sqlite3.connect("new.db")
    db.execute("CREATE TABLE IF NOT EXISTS orders (note)")
    with db: is_new and db.execute(NOTE)"""
        for exists in ("os.path.exists('new.db')", "pathlib.Path('new.db').is_file()"):
            self.assertEqual(answers(self.load(1, body % exists)), {"command": "torn"})
