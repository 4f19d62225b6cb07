"""The key "retried": the same request again, until it is heard to succeed."""

import json

from tests.support import MAIL, OUTSIDE, SCHEMA, TORN, ProjectTest, findings, rows, verdicts

ONCE = """
def once(db):
    with db:
        is_new = db.execute("INSERT OR IGNORE INTO orders VALUES (1, ?)", [os.urandom(9).hex()]).rowcount
        db.execute("UPDATE stock SET quantity = quantity - ?", [is_new])
    return is_new
"""
IN_TWO_STEPS = """
def act(db):
    with db: db.execute("INSERT OR IGNORE INTO orders VALUES (1, 'x')")
    with db: db.execute(TAKE + " WHERE quantity = 10")
"""
LOGIN = """
def log_in(path):
    with (db := sqlite3.connect(path)): db.execute(%r, [os.urandom(9).hex()])
    return db
"""
SESSIONS = {"before": "app.py:log_in", "setup": [*SCHEMA, "CREATE TABLE sessions (key)"], "retried": True}


class RetriedTest(ProjectTest):
    def test_applied_and_a_tear_that_the_repeat_mends_are_no_findings(self):
        reads_last = ONCE + "def act(db): once(db), db.execute('SELECT * FROM stock')"
        for verdict, code in (("applied", reads_last), ("torn", IN_TWO_STEPS)):
            self.assert_finds(verdict, code)
            self.assertEqual(self.assert_passes(code, "races", retried=True)["notes"][:-1], [])

    def test_a_tear_that_the_repeat_makes_worse(self):
        self.project(TORN, retried=True)
        report = self.report(1)
        self.assertEqual(verdicts(report), {"torn", "repeated"})
        self.assertEqual(findings(report)[0]["kept"]["stock"]["added"], [["tea", 8]])

    def test_a_success_that_kept_nothing_is_still_lost(self):
        code = ONCE + "def act(db):\n  try: once(db)\n  except sqlite3.Error: pass"
        self.assert_finds("lost", code, retried=True)

    def test_a_negative_case_is_not_repeated(self):
        code = ONCE + "def act(db, fails=False): return bool(save(db)) and False if fails else once(db) >= 0"
        state = {"orders": [[1, "x"]]}
        cases = [{"id": "one"}, {"id": "no", "request": {"fails": True}, "kind": "negative", "state": state}]
        self.assert_passes(code, retried=True, cases=cases)

    def test_the_repeat_is_a_new_process(self):
        code = "seen = []\ndef act(db):\n  if not seen: both(db), seen.append(1)"
        self.assert_finds("repeated", code, retried=True)

    def test_an_import_that_looks_at_the_database_runs_again(self):
        code = """
            (done,) = (first := sqlite3.connect("app.db")).execute("SELECT count(*) FROM orders").fetchone()
            first.close()
            def act(db): done or both(db)
        """
        for self.env["EFFECTGATE_NO_FORK"] in ("", "1"):
            self.assert_passes(code, retried=True)

    def test_an_import_that_writes_each_time_is_refused(self):
        self.project("db = sqlite3.connect('app.db')\nsave(db)\ndef act(db): both(db)", retried=True)
        self.assert_refused(self.run_cases(), '"retried" needs a second import')

    def test_the_tables_that_before_writes_each_time_are_left_out_and_no_others(self):
        login = LOGIN % "INSERT INTO sessions VALUES (?)"
        self.assert_passes(login + ONCE + "def act(db): once(db)", **SESSIONS)
        finding = self.assert_finds("repeated", login + "def act(db): both(db)", **SESSIONS)
        self.assertEqual(finding["accept"]["kept"], ["orders", "stock"])

    def test_a_table_that_before_fills_only_once_is_compared(self):
        login = LOGIN % "INSERT OR IGNORE INTO orders VALUES (9, ?)"
        self.assert_finds("repeated", login + "def act(db):\n  with db: db.execute(NOTE)", **SESSIONS)

    def test_what_before_does_to_recover_counts(self):
        code = """
            def log_in(path):
                with (db := sqlite3.connect(path)):
                    db.execute("INSERT INTO sessions VALUES (1)")
                    if not db.execute("SELECT 1 FROM orders").fetchall():
                        db.execute("UPDATE stock SET quantity = %d WHERE quantity = 9")
                return db
            def act(db):
                if not db.execute("SELECT 1 FROM orders").fetchall():
                    with db: db.execute(TAKE)
                    with db: db.execute(NOTE)
        """
        self.assert_passes(code % 10, **SESSIONS)
        self.assert_finds("torn", code % 11, **SESSIONS)

    def test_a_table_that_both_write_is_named_and_is_no_pass_by_itself(self):
        login = LOGIN % "INSERT INTO orders VALUES (random(), ?)"
        report = self.assert_passes(login + ONCE + "def act(db): once(db)", **SESSIONS)
        self.assertIn("after a repeat, orders was not compared", report["notes"][0])
        code = login + "def act(db):\n  with db: db.execute('INSERT OR REPLACE INTO orders VALUES (1, 1)')"
        self.assert_doubts("a repeat can't be judged", code, **SESSIONS)

    def test_a_before_that_can_run_only_once_is_explained(self):
        self.project(LOGIN % "INSERT INTO orders VALUES (9, ?)" + "def act(db): both(db)", **SESSIONS)
        self.assert_refused(self.run_cases(), "UNIQUE", 'with "retried" it runs again, on what one/')

    def test_outside_calls_count_over_both(self):
        code = MAIL + ONCE + "def act(db):\n  if once(db) or %s: quietly()"
        self.assert_passes(code % False, "races", retried=True, outside=OUTSIDE)
        finding = self.assert_finds("escaped", code % True, retried=True, outside=OUTSIDE)
        self.assertEqual([len(each["escaped"]) for each in (finding, finding["repeat"])], [1, 1])

    def test_a_repeat_that_is_refused_passes_with_a_note(self):
        code = "def act(db):\n  with db: db.execute('INSERT INTO orders VALUES (1, 1)')"
        (note,) = self.assert_passes(code, retried=True)["notes"]
        self.assertRegex(note, "^one: a repeat never claims success.*raises IntegrityError")

    def test_a_repeat_must_give_the_stored_token_or_none(self):
        code = """
            def act(db):
                with db:
                    key = os.urandom(9).hex()
                    is_new = db.execute("INSERT OR IGNORE INTO orders VALUES (1, ?)", [key]).rowcount
                    return {"ok": True, "key": %s}
        """
        self.assert_finds("wrong-response", code % "key", retried=True)
        for right in ("db.execute('SELECT note FROM orders').fetchone()[0]", "key if is_new else None"):
            self.assert_passes(code % right, retried=True)

    def test_a_caller_that_a_lock_stops_halfway_through_a_race_will_try_again(self):
        code = """
            def act(db, key):
                with db: db.execute("INSERT OR IGNORE INTO orders VALUES (?, 1)", [key])
                with db: db.execute("INSERT OR IGNORE INTO stock VALUES (?, 1)", [key])
        """
        cases = [{"id": str(key), "request": {"key": key}} for key in (1, 2)]
        self.assert_passes(code, "races", retried=True, cases=cases)

    def test_a_race_with_no_lock_in_it_is_still_judged(self):
        code = """
            def act(db):
                with db:
                    %s
                    if not db.execute("SELECT 1 FROM orders").fetchall(): db.execute(NOTE)
        """
        self.assert_needs_the_lock(code, retried=True)

    def test_the_replay_shows_both_calls_and_keeps_what_the_second_left(self):
        self.project("def act(db): both(db)", retried=True)
        text = self.run_cases().stdout
        self.assertRegex(text, r"reply +lost on its way: null\n  repeat .*\n  committed +#4 ")
        self.assertRegex(
            self.replay(text, "--keep left").stdout, r"(?s)TRIAL one/lost-reply/4.*REPEAT.*COMMIT"
        )
        self.assertEqual(rows(self.folder / "left" / "app.db", "SELECT quantity FROM stock"), [(8,)])
        replay = json.loads(self.replay(text, "--json").stdout)["cases"][0]["replay"]
        self.assertEqual(len(replay["repeat"]["trace"]), 4)
