"""The key "before": what each trial prepares with no fault."""

from tests.support import SCHEMA, ProjectTest, verdicts

STORE = """
class Store:
    def __init__(self, path):
        self.db = sqlite3.connect(path)
    def add(self):
        %s
"""
NEVER_ROLLS_BACK = STORE % "self.db.execute(TAKE); self.db.execute(NOTE); self.db.commit()"
AS_A_METHOD = {"before": "app.py:Store", "implementation": "app.py:Store.add"}


class BeforeTest(ProjectTest):
    def test_an_object_that_lives_on_shows_its_missing_rollback(self):
        self.project(NEVER_ROLLS_BACK, **AS_A_METHOD)
        self.assertEqual(verdicts(self.report(1)), {"left-open"})

    def test_so_does_a_connection_that_belongs_to_another_thread(self):
        code = """
            from concurrent.futures import ThreadPoolExecutor
            pool = ThreadPoolExecutor(1)
            def start(path): return pool.submit(sqlite3.connect, path).result()
            def act(db): pool.submit(lambda: [both(db), db.execute(TAKE)]).result()
        """
        self.assert_finds("left-open", code, "effects", before="app.py:start")

    def test_a_wrapper_that_drops_the_object_is_pointed_to_before(self):
        self.project(NEVER_ROLLS_BACK + "def act(path): Store(path).add()", receives="path")
        self.assertRegex(self.run_cases().stdout, r'^pass  one .*dropped a connection .*"before"')
        closes = "def act(path):\n  try: (store := Store(path)).add()\n  finally: store.db.close()"
        self.assertNotIn(
            "dropped_a_transaction",
            self.assert_passes(NEVER_ROLLS_BACK + closes, receives="path")["cases"][0],
        )

    def test_what_it_writes_is_neither_faulted_nor_the_calls_change(self):
        code = """
            def log_in(path):
                db = sqlite3.connect(path)
                with db: db.execute("INSERT INTO sessions VALUES (?)", [os.urandom(9).hex()])
                return db
            def act(db): both(db)
        """
        report = self.assert_passes(
            code, before="app.py:log_in", setup=[*SCHEMA, "CREATE TABLE sessions (key)"]
        )
        (case,) = report["cases"]
        self.assertEqual((case["statements"], list(case["changes"])), (4, ["orders", "stock"]))
        self.assertNotIn("dropped_a_transaction", case)
