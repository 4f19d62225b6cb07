"""Times and tokens. A mask must hide no bug, and correct code must pass on every run."""

from tests.support import SCHEMA, ProjectTest

RUNS = 20
USERS = ["CREATE TABLE users (hash, token)", "INSERT INTO users VALUES ('old-hash', %s)"]
PLANS = [*SCHEMA, "CREATE TABLE plans (ends DEFAULT CURRENT_TIMESTAMP)", "INSERT INTO plans VALUES (%s)"]
ITEMS = ["CREATE TABLE orders (id PRIMARY KEY, at)", "CREATE TABLE items (order_id)"]
RENEWAL = """
    def act(db):
        with db:
            %s
            (ends,) = db.execute("SELECT ends FROM plans").fetchone()
            db.execute("UPDATE plans SET ends = {}", [ends])
            db.execute(NOTE)
"""
FROM_NOW = RENEWAL.format("max(?, strftime('%%s', 'now') + 0) + 30 * 86400")


def starting(setup, value):
    return [*setup[:-1], setup[-1] % value]


class BugTest(ProjectTest):
    def test_a_fixed_date_in_a_column_that_defaults_to_the_clock(self):
        setup = starting(PLANS, "'2030-01-01'")
        self.assert_needs_the_lock(RENEWAL.format("date(?, '+30 days')"), setup=setup)
        cases = [{"id": "a", "state": {"plans": [["2030-01-31"]], "orders": [[1, "x"]]}}]
        self.assert_passes(
            RENEWAL.format("date(?, '+30 days')") % "pass", "effects", setup=setup, cases=cases
        )
        backwards = RENEWAL.format("date(?, '-30 days')") % "pass"
        self.assert_finds("wrong-state", backwards, "effects", setup=setup, cases=cases)

    def test_30_days_from_now_is_not_60(self):
        for suite in ({}, {"volatile": ["plans.ends"]}):
            self.assert_finds("race", FROM_NOW % "pass", "races", setup=starting(PLANS, 0), **suite)

    def test_a_token_that_was_not_revoked(self):
        code = """
            def act(db):
                with db: db.execute("UPDATE users SET hash = hex(randomblob(8))")
                try:
                    with db: db.execute("UPDATE users SET token = hex(randomblob(8))")
                except sqlite3.Error: pass
        """
        for suite in ({}, {"volatile": ["users.hash", "users.token"]}):
            self.assert_finds("torn", code, setup=starting(USERS, "hex(randomblob(8))"), **suite)

    def test_a_placeholder_that_stays(self):
        code = """
            def act(db):
                with db: db.execute("INSERT INTO orders VALUES (1, 'pending')")
                try:
                    with db: db.execute("UPDATE orders SET note = ?", [os.urandom(16).hex()])
                except sqlite3.Error: pass
        """
        self.assertEqual(self.assert_finds("torn", code)["kept"]["orders"]["added"], [[1, "pending"]])

    def test_an_item_of_no_order(self):
        code = """
            def act(db):
                id = os.urandom(16).hex()
                with db:
                    db.execute("INSERT INTO orders VALUES (?, 0)", [id])
                    try: db.execute("INSERT INTO items VALUES (?)", [id])
                    except sqlite3.Error:
                        if not db.in_transaction: raise
                        db.execute("INSERT INTO items VALUES (?)", [os.urandom(16).hex()])
        """
        for suite in ({}, {"volatile": ["orders.id", "items.order_id"]}):
            self.assertIn("token", self.assert_finds("torn", code, setup=ITEMS, **suite)["hint"])

    def test_a_lost_update_beside_a_time_in_one_text(self):
        code = """
            import json
            def act(db):
                with db:
                    %s
                    items = json.loads(db.execute("SELECT token FROM users").fetchone()[0])["items"]
                    cart = json.dumps({"items": [*items, "tea"], "at": time.time(), "terms": "word " * 500})
                    db.execute("UPDATE users SET token = ?", [cart])
        """
        for suite in ({}, {"volatile": ["users.token"]}):
            self.assert_needs_the_lock(code, setup=starting(USERS, """'{"items": []}'"""), **suite)

    def test_a_key_that_the_other_caller_overwrites(self):
        code = """
            def act(db):
                with db:
                    %s
                    key = db.execute("SELECT token FROM users").fetchone()[0] or os.urandom(8).hex()
                    db.execute("UPDATE users SET token = ?", [key])
                return {"ok": True, "key": key}
        """
        for suite in ({}, {"volatile": ["users.token"], "success": {"ok": True}}):
            self.assert_needs_the_lock(code, setup=starting(USERS, "NULL"), **suite)

    def test_both_callers_are_told_of_the_same_order(self):
        code = """
            def act(db):
                with db: db.execute("INSERT INTO items VALUES (hex(randomblob(8)))")
                while True:
                    try: return db.execute("SELECT * FROM items ORDER BY rowid DESC").fetchall()[0]
                    except sqlite3.Error: pass
        """
        self.assert_finds("race", code, "races", setup=ITEMS)


class InconclusiveTest(ProjectTest):
    def test_a_balance_that_varies_is_never_learned(self):
        code = "def act(db): db.executescript('UPDATE stock SET quantity = abs(random())')"
        self.assert_doubts('"volatile": ["stock.quantity"]', code)

    def test_a_duration_is_no_finding(self):
        code = """
            def act(db):
                began = time.monotonic()
                for _ in "ab": db.execute("SELECT * FROM orders").fetchall()
                ticks = int((time.monotonic() - began) / 0.02)
                return time.sleep(0.03) or save(db, ticks)
        """
        self.assert_doubts('"volatile": ["orders.note"]', code, gate="races")
        self.assert_passes(code, "races", volatile=["orders.note"])


class CorrectTest(ProjectTest):
    def assert_always_passes(self, code, gate="races", **suite):
        self.project(code, **suite)
        return [self.report(0, gate=gate) for _ in range(RUNS)]

    def test_a_random_id_in_two_tables_and_the_reply(self):
        code = """
            import datetime, uuid
            def act(db):
                id = uuid.uuid4()
                with db:
                    db.execute("INSERT INTO orders VALUES (?, ?)", [id.hex, str(datetime.datetime.now())])
                    db.execute("INSERT INTO items VALUES (?)", [id.hex])
                return {"id": id}
        """
        for report in self.assert_always_passes(code, setup=ITEMS):
            self.assertEqual(report["masked"], ["items.order_id", "orders.at", "orders.id"])

    def test_a_stamp_inside_a_word(self):
        self.assert_always_passes("def act(db): return save(db, time.strftime('No.%y%m%d/%H%M%S'))")

    def test_a_renewal_from_now(self):
        self.assert_always_passes(FROM_NOW % 'db.execute("BEGIN IMMEDIATE")', setup=starting(PLANS, 0))

    def test_a_volatile_text_that_counts_attempts(self):
        code = "def act(db): return any(save(db, f'try {n} at {time.time()}') for n in range(3))"
        self.assert_always_passes(code, "faults", volatile=["orders.note"])

    def test_any_literal_stands_for_the_current_time(self):
        start, cases = {"plans": [["?"]]}, [{"id": "a", "state": {"plans": [["?"], ["?"]]}}]
        code = "def act(db): db.executescript('INSERT INTO plans DEFAULT VALUES')"
        self.assert_passes(code, setup=starting(PLANS, "datetime()"), start=start, cases=cases)
