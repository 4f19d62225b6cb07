"""The races gate."""

import random

from support import ATOMIC, SCHEMA, TORN, ProjectTest, findings, verdicts

from effectgate.gates.schedules import MAX_PREEMPTIONS, Schedule, next_schedules

COUNTER = """
def act(db):
    with db:
        %s
        (quantity,) = db.execute("SELECT quantity FROM stock").fetchone()
        db.execute("UPDATE stock SET quantity = ?", (quantity + 1,))
"""
LOCK = 'db.execute("BEGIN IMMEDIATE")'


class RaceTest(ProjectTest):
    def assert_needs_the_lock(self, code, **suite):
        self.assert_passes(code % LOCK, "races", **suite)
        return self.assert_finds("race", code % "pass", "races", **suite)

    def test_a_counter_that_returns_none(self):
        finding = self.assert_needs_the_lock(COUNTER)
        self.assertEqual("".join(step["caller"] for step in finding["schedule"]), "ABBBBAAA")
        self.assertEqual(finding["schedule"][0]["at"], [self.line_of("fetchone")])
        self.assertEqual(finding["kept"]["stock"]["added"], [["tea", 11]])
        self.assertEqual([run["kept"]["stock"]["added"] for run in finding["serial"]], [[["tea", 12]]] * 2)
        for _ in range(3):
            self.assertEqual(findings(self.report(1, "--only", finding["trial"])), [finding])

    def test_check_then_act(self):
        code = """
            def act(db):
                with db:
                    %s
                    if db.execute("SELECT count(*) FROM orders").fetchone()[0]:
                        return "taken"
                    db.execute(NOTE)
                return "yours"
        """
        self.assertEqual(self.assert_needs_the_lock(code)["replies"]["B"], {"returned": "yours"})

    def test_an_id_chosen_before_the_lock(self):
        code = """
            def act(db):
                with db:
                    %s
                    (number,) = db.execute("SELECT count(*) + 1 FROM orders").fetchone()
                    db.execute("INSERT OR REPLACE INTO orders VALUES (?, 'x')", (number,))
                return {"id": number}
        """
        self.assertEqual(self.assert_needs_the_lock(code)["kept"]["orders"]["added"], [[1, "x"]])

    def test_the_right_state_with_the_same_ticket_for_both(self):
        code = """
            def act(db):
                with db:
                    %s
                    (ticket,) = db.execute("SELECT quantity FROM stock").fetchone()
                    db.execute(TAKE)
                return {"ok": True, "ticket": ticket}
        """
        self.assert_needs_the_lock(code)
        self.assert_needs_the_lock(code, success={"ok": True})

    def test_two_different_cases_and_the_first_gets_the_finding(self):
        code = """
            def act(db, leaves):
                with db:
                    %s
                    if db.execute("SELECT count(*) FROM duty").fetchone()[0] < 2:
                        raise ValueError
                    db.execute("DELETE FROM duty WHERE name = ?", (leaves,))
        """
        setup = ["CREATE TABLE duty (name)", "INSERT INTO duty VALUES ('a'), ('b')"]
        self.assert_needs_the_lock(
            code, setup=setup, cases=[{"id": n, "request": {"leaves": n}} for n in "ab"]
        )
        partners = [
            [f["callers"]["B"] for f in case["findings"]] for case in self.report(1, gate="races")["cases"]
        ]
        self.assertIn("b", partners[0])
        self.assertNotIn("a", partners[1])

    def test_a_connection_opened_at_import(self):
        code = "db = sqlite3.connect('app.db')" + COUNTER.replace("act(db)", "act()")
        self.assert_needs_the_lock(code, receives="nothing")

    def test_a_bug_of_one_caller_is_no_race(self):
        self.project(TORN)
        self.assertEqual(verdicts(self.report(1, gate="races")), {"torn"})

    def test_a_transaction_left_open_by_the_loser(self):
        code = """
            def act(db):
                if db.execute("SELECT count(*) FROM orders").fetchone()[0]:
                    return False
                try:
                    db.execute("INSERT INTO orders VALUES (1, 'x')")
                    db.commit()
                except sqlite3.OperationalError:
                    db.rollback()
                    raise
                return True
        """
        self.assertEqual(self.assert_finds("left-open", code, "races")["gate"], "races")

    def test_a_refusal_that_writes_a_log_is_no_success(self):
        code = """
            def act(db, wanted):
                try:
                    with db:
                        sql = "UPDATE stock SET quantity = quantity - :n WHERE quantity >= :n"
                        done = db.execute(sql, {"n": wanted}).rowcount
                        db.execute("INSERT INTO orders (note) VALUES (?)", (done,))
                except sqlite3.Error:
                    done = False
                return {"status": "done" if done else "refused"}
        """
        logged = {"kind": "negative", "state": {"orders": [[1, 0]]}}
        cases = [{"id": "a", "request": {"wanted": 6}}, {"id": "b", "request": {"wanted": 99}} | logged]
        self.assert_passes(code, "races", cases=cases)
        self.assert_passes(code, "races", cases=cases[:1])

    def test_an_error_code_is_not_taken_for_the_next_id(self):
        code = """
            def act(db):
                try:
                    with db:
                        return db.execute(NOTE).lastrowid
                except sqlite3.Error:
                    return 503
        """
        self.assert_passes(code, "races")

    def test_a_count_of_attempts_in_the_reply_is_no_race(self):
        code = """
            def act(db):
                for attempt in range(99):
                    try:
                        both(db)
                        return {"ok": True, "attempt": attempt}
                    except sqlite3.OperationalError:
                        pass
        """
        self.assert_passes(code, "races", success={"ok": True})


class CannotHangTest(ProjectTest):
    def overtaken(self, deed):
        return f"""
            def act(db):
                seen = db.execute("SELECT quantity FROM stock").fetchall()
                if seen != db.execute("SELECT quantity FROM stock").fetchall():
                    {deed}
                both(db)
        """

    def test_a_caller_that_dies(self):
        self.assert_doubts("died with status 5", self.overtaken("os._exit(5)"), gate="races")

    def test_a_caller_that_hangs(self):
        self.assert_doubts("timed out", self.overtaken("time.sleep(600)"), "--timeout", "1", gate="races")

    def test_two_callers_that_retry_without_letting_go(self):
        code = """
            def insist(db, sql):
                while True:
                    try: return db.execute(sql).fetchall()
                    except sqlite3.OperationalError as error:
                        if "locked" not in str(error): raise
            def act(db):
                with db:
                    for sql in ("BEGIN", "SELECT * FROM stock", TAKE, "COMMIT"):
                        insist(db, sql)
        """
        self.assert_doubts("keep retrying", code, gate="races")

    def test_a_case_with_no_partner_is_not_a_pass(self):
        cases = [{"id": "a"}, {"id": "b", "kind": "negative", "request": {"refuse": True}}]
        code = "def act(db, refuse=False): return refuse or both(db)"
        self.assert_doubts("no positive case", code, "--cases", "b", gate="races", cases=cases, setup=SCHEMA)

    def test_a_search_cut_short_is_inconclusive(self):
        self.copy_kit()
        self.edit("effectgate/gates/races.py", "MAX_SCHEDULES = 10_000", "MAX_SCHEDULES = 2")
        self.project(ATOMIC)
        done = self.python("run_cases.py", "--suite", "suite.json", "--gate", "races")
        self.assertEqual(done.returncode, 3)
        self.assertIn("stopped at 2 schedules", done.stdout)
        self.assertIn("up to 2 preemptions", done.stdout)


class ScheduleTest(ProjectTest):
    """The search, on callers that are only lists of reads and writes."""

    def explore(self, callers, skip_reads):
        def play(schedule):
            left, caller, steps = [list(c) for c in callers], schedule.first, []
            while any(left):
                if not left[caller] or len(steps) in schedule.preemptions:
                    caller = 1 - caller
                steps.append((caller, left[caller].pop(0) == "r"))
            return schedule, steps

        level, seen, plays = [play(Schedule(0)), play(Schedule(1))], set(), []
        for _ in range(MAX_PREEMPTIONS + 1):
            plays += level
            if not skip_reads:
                level = [(schedule, [(c, False) for c, _ in steps]) for schedule, steps in level]
            level = [play(schedule) for schedule in next_schedules(level, seen)]
        return [steps for _, steps in plays]

    @staticmethod
    def what_each_step_saw(steps):
        writes, saw = [], ([], [])
        for caller, reads in steps:
            saw[caller].append(len(writes))
            writes += [] if reads else [caller]
        return repr((writes, saw))

    def test_every_order_with_two_preemptions_is_tried_once(self):
        orders = ["".join("AB"[c] for c, _ in steps) for steps in self.explore(("ww", "ww"), True)]
        self.assertEqual(orders, ["AABB", "BBAA", "ABBA", "BAAB", "ABAB", "BABA"])

    def test_skipping_reorders_of_reads_loses_no_behaviour(self):
        self.assertLess(len(self.explore(("rrw", "rrw"), True)), len(self.explore(("www", "www"), True)))
        generator = random.Random(3)
        for _ in range(300):
            callers = [generator.choices("rrw", k=generator.randint(1, 6)) for _ in "AB"]
            few, every = self.explore(callers, True), self.explore(callers, False)
            self.assertEqual(set(map(self.what_each_step_saw, few)), set(map(self.what_each_step_saw, every)))
