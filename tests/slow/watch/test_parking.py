"""The real call comes first, and only a call that may write gets trials."""

import json

from tests.support import ATOMIC, TORN, doubts, findings, needs_libraries
from tests.watching import WatchTest, answers, can_watch

TEARS = TORN.replace("act(db)", "tears(db)")


@can_watch
class ParkedTest(WatchTest):
    def test_a_call_that_only_reads_is_made_once(self):
        code = """
        REAL = os.getpid()
        def act(db, writes):
            while os.getpid() != REAL and not writes: time.sleep(1)
            return both(db) if writes else count(db)
        """
        report = self.watch_act(0, code, "act(db, False); act(db, True)", "--timeout", "200")
        self.assertEqual((report["watch"]["wrote_nothing"], report["watch"]["swept"]), (1, 1))

    def test_trials_start_from_the_rows_before_the_real_call(self):
        code = TEARS + "def act(get): db = get(); count(db) or tears(db)"
        for script in (
            "act(lambda: db)",
            "db.close(); act(lambda: sqlite3.connect('real.db'))",
            "db.close(); db = opened(mode='WAL'); act(lambda: db)",
            "db = opened(':memory:'); act(lambda: db)",
            "db = opened(':memory:'); db.execute('BEGIN IMMEDIATE'); db.commit(); act(lambda: db)",
        ):
            with self.subTest(script):
                (finding,) = findings(self.watch_act(1, code, script))
                self.assertEqual(finding["kept"]["stock"]["removed"], [["tea", 10]])

    def test_a_database_that_the_call_creates_is_missing_in_its_trials_too(self):
        code = TEARS + "def act(): os.path.exists('new.db') or tears(opened('new.db'))"
        self.assertEqual(answers(self.watch_act(1, code, "act()")), {"act": "torn"})

    def test_a_file_that_the_call_makes_does_not_send_its_trials_down_another_path(self):
        code = TEARS + "def act(db): both(db) if os.path.exists('done') else (tears(db), os.mkdir('done'))"
        self.assert_cause("guard", "done", code, "act(db)")

    def test_writes_that_the_real_call_leaves_for_later_or_that_name_no_table(self):
        for body, script in {
            "return (tears(sqlite3.connect('real.db')) for _ in 'a')": "list(act(db))",
            "db.execute('PRAGMA user_version = 1'); db.execute('PRAGMA user_version = 2')": "act(db)",
        }.items():
            with self.subTest(body):
                self.assertEqual(
                    answers(self.watch_act(1, f"{TEARS}def act(db): {body}", script)), {"act": "torn"}
                )

    @needs_libraries
    def test_a_response_that_writes_as_it_streams(self):
        code = """
import flask
site = flask.Flask(__name__)
@site.get("/")
def stream(): return (str(tears(sqlite3.connect("real.db"))) for _ in "ab")
"""
        self.app(
            TEARS + code.replace("tears(", "n == 'b' and tears(").replace("_ in", "n in"),
            "site.test_client().get('/')",
        )
        self.assertEqual(answers(self.watch(1)), {"GET /": "torn"})

    def test_a_call_that_ends_its_process_is_no_pass(self):
        report = self.watch_act(3, "def act(db): both(db); os._exit(0)", "act(db)")
        self.assertIn("its process has ended", doubts(report))

    def test_a_call_that_waits_for_all_its_children_does_not_wait_for_the_fork_server(self):
        code = """
        def act(db):
            os.fork() or os._exit(0)
            try:
                while True: os.wait()
            except ChildProcessError: both(db)
        """
        self.assert_cause("guard", "start a process", code, "act(db)")

    def test_a_large_database_in_memory_is_not_held_twice(self):
        script = """
        import resource
        db = opened(":memory:")
        with db: db.executemany("INSERT INTO orders (note) VALUES (zeroblob(?))", [[2**15]] * 2**10)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        act(db)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**14  # KiB; it holds 2**15
        """
        self.watch_act(0, ATOMIC, script, "--faults", "kill")


@can_watch
class FaultsOptionTest(WatchTest):
    def test_the_report_and_its_replay_name_it_and_accept_keeps_what_it_could_not_see(self):
        code = f"{TORN}def other(db):\n try: both(db)\n except sqlite3.Error: pass"
        self.app(code, "act(db); other(db)")
        flags = "--function", "app:act", "--function", "app:other"
        self.assertEqual(
            answers(self.watch(1, *flags, "--faults", "kill")), {"act": "torn", "other": "passed"}
        )
        self.assertRegex(
            self.done.stdout, r"(?s)replay .* --faults kill -- .*gate without error, lock, disk: "
        )
        self.watch(0, *flags, "--accept")
        known = (self.folder / "effectgate-known.json").read_text()
        self.assertEqual(len(json.loads(known)["known"]), 2)
        self.watch(0, *flags, "--accept", "--faults", "kill")
        self.assertEqual((self.folder / "effectgate-known.json").read_text(), known)

    def test_a_long_call_is_swept_only_if_its_trials_can_branch(self):
        code = "def act(db):\n with db: [db.execute(NOTE) for _ in range(600)]"
        self.watch_act(0, code, "act(db)", "--faults", "kill")
        in_a_loop = f"async {code}"
        self.assert_cause("other", "the limit is 500", in_a_loop, "import asyncio; asyncio.run(act(db))")
