"""Kinds of race, each beside its fix, and correct code that only looks like one."""

from tests.support import COUNTER, ProjectTest


class RacesTest(ProjectTest):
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

    def test_a_rejection_that_writes_a_log_is_no_success(self):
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
            def succeeded(reply): return reply != 503
        """
        self.assert_doubts("unclear whether 503", code, gate="races")
        self.assert_passes(code, "races", success="app.py:succeeded")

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

    def test_a_torn_read(self):
        code = """
            def act(db, counts=False):
                if not counts:
                    return both(db)
                with db:
                    %s
                    left = db.execute("SELECT quantity FROM stock").fetchall()[0][0]
                    return {"ok": True, "total": left + len(db.execute("SELECT * FROM orders").fetchall())}
        """
        cases = [{"id": "total", "request": {"counts": True}, "state": {}}, {"id": "sell"}]
        self.assertIn("A read", self.assert_needs_the_lock(code, cases=cases)["hint"])

    def test_two_refusals_that_count_their_attempts(self):
        code = COUNTER.replace("act(db):", "act(db, allowed=False):\n    if allowed: return save(db)")
        refusal = {"id": "no", "kind": "negative", "state": {"stock": [["tea", 11]]}}
        finding = self.assert_needs_the_lock(
            code, cases=[{"id": "yes", "request": {"allowed": True}}, refusal]
        )
        self.assertEqual(finding["callers"], {"A": "no", "B": "no"})

    def test_the_loser_under_optimistic_locking(self):
        code = """
            def act(db):
                (seen,) = db.execute("SELECT quantity FROM stock").fetchone()
                with db:
                    return {"ok": db.execute(TAKE + " WHERE quantity = ?", [seen]).rowcount == 1}
        """
        self.assert_passes(code, "races")

    def test_a_lock_that_a_later_read_takes_comes_too_late(self):
        code = """
            def act(db):
                ((quantity,),) = db.execute("SELECT quantity FROM stock").fetchall()
                with db:
                    db.execute("BEGIN")
                    db.execute("SELECT * FROM orders").fetchall()
                    db.execute("UPDATE stock SET quantity = ?", [quantity - 1])
        """
        self.assert_finds("race", code, "races")

    def test_a_token_that_only_the_second_caller_writes(self):
        code = """
            def act(db):
                with db:
                    if not db.execute(TAKE + " WHERE quantity = 10").rowcount:
                        db.execute("INSERT INTO orders (note) VALUES (?)", [os.urandom(8).hex()])
        """
        self.assertEqual(self.assert_passes(code, "races")["masked"], ["orders.note"])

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


class CannotHangTest(ProjectTest):
    def overtaken(self, action):
        return f"""
            def act(db):
                seen = db.execute("SELECT quantity FROM stock").fetchall()
                if seen != db.execute("SELECT quantity FROM stock").fetchall():
                    {action}
                both(db)
        """

    def test_a_caller_that_dies(self):
        self.assert_doubts("ended with status 5", self.overtaken("os._exit(5)"), gate="races")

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
