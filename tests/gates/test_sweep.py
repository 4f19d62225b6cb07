"""The faults gate."""

from tests.support import SCHEMA, TORN, ProjectTest, doubts, findings, linux_only, rows, verdicts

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
                while not save(db, tick): pass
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


class ReplayTest(ProjectTest):
    @linux_only
    def test_the_replay_line_works_when_pasted_whatever_the_id(self):
        self.project(TORN, cases=[{"id": "-a b/c'$(touch x)\n\x1b[2J%é"}])
        text = self.run_cases().stdout
        self.assertNotIn("\x1b", text)
        done = self.replay(text, "--keep 'a copy'")
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("'tea': quantity 10 -> 9", done.stdout)
        self.assertEqual(rows(self.folder / "a copy" / "app.db", "SELECT * FROM stock"), [("tea", 9)])
        self.assertFalse((self.folder / "x").exists())

    def test_keep_alone_saves_each_findings_folder(self):
        self.project(TORN)
        self.assertEqual(doubts(self.report(1, "--keep", "left")), "")
        saved = self.folder / "left" / "1-one-lock-exclusive-5" / "app.db"
        self.assertEqual(rows(saved, "SELECT quantity, (SELECT count(*) FROM orders) FROM stock"), [(9, 0)])
