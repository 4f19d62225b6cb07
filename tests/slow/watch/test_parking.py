"""After three calls that wrote nothing, the next is made first. It is tried only if it may write."""

import json

from tests.support import ATOMIC, TORN, doubts, findings, needs_libraries
from tests.watching import WatchTest, answers, can_watch

# `act` runs whatever it is given, so that a test can send three quiet calls first.
CODE = TORN.replace("act(db)", "tears(db)") + "def act(work): return work()\n"
QUIET = "for _ in range(3): act(lambda: None)\n"


@can_watch
class ParkedTest(WatchTest):
    def after_quiet_calls(self, status, script, *flags):
        return self.watch_act(status, CODE, QUIET + script, *flags)

    def test_the_fourth_call_that_only_reads_is_made_once(self):
        hangs = "real = os.getpid(); act(lambda: count(db) if os.getpid() == real else time.sleep(999))"
        counts = self.after_quiet_calls(0, f"{hangs}; act(lambda: both(db))", "--timeout", "999")["watch"]
        self.assertEqual((counts["wrote_nothing"], counts["swept"]), (4, 1))

    def test_any_other_call_is_swept_first_so_that_a_time_which_it_stores_is_recent(self):
        script = """
def stamp(table):
    time.sleep(0.3); db.execute(f"INSERT INTO {table} VALUES (NULL, ?)", [now := time.time()]); db.commit()
    return now
act(lambda: None), act(lambda: None)
assert 0.5 > -act(lambda: stamp("orders")) + time.time()
"""
        self.watch_act(0, CODE, script + QUIET + 'assert 0.5 > -act(lambda: stamp("stock")) + time.time()')

    def test_trials_start_from_the_rows_before_the_real_call(self):
        for first, connection in (
            ("pass", "db"),
            ("db.close()", "sqlite3.connect('real.db')"),
            ("db.close(); db = opened(mode='WAL')", "db"),
            ("db = opened(':memory:')", "db"),
        ):
            with self.subTest(first):
                (finding,) = findings(self.after_quiet_calls(1, f"{first}; act(lambda: tears({connection}))"))
                self.assertEqual(finding["kept"]["stock"]["removed"], [["tea", 10]])

    def test_a_database_that_the_call_creates_is_missing_in_its_trials_too(self):
        script = "act(lambda: os.path.exists('new.db') or tears(opened('new.db')))"
        self.assertEqual(answers(self.after_quiet_calls(1, script)), {"act": "torn"})

    def test_a_file_that_the_call_makes_does_not_send_its_trials_down_another_path(self):
        script = QUIET + "act(lambda: both(db) if os.path.exists('done') else (tears(db), os.mkdir('done')))"
        self.assert_cause("guard", "done", CODE, script)

    def test_writes_that_the_real_call_leaves_for_later_or_that_name_no_table(self):
        for script in (
            "list(act(lambda: (tears(db) for _ in 'a')))",
            "act(lambda: [db.execute(f'PRAGMA user_version = {n}').fetchall() for n in (1, 2)])",
        ):
            with self.subTest(script):
                self.assertEqual(answers(self.after_quiet_calls(1, script)), {"act": "torn"})

    def test_a_timer_that_would_write_later(self):
        script = """
import threading
def later():
    timer = threading.Timer(600, lambda: save(sqlite3.connect("real.db"))); timer.daemon = True; timer.start()
act(later)
"""
        self.assert_cause("thread", "after the reply", CODE, QUIET + script)

    @needs_libraries
    def test_a_response_that_writes_as_it_streams(self):
        code = """
import flask
site = flask.Flask(__name__)
def chunks(): yield "a"; tears(sqlite3.connect("real.db"))
@site.get("/")
def stream(): return chunks() if flask.request.args else ""
"""
        self.app(CODE + code, "for query in ('', '', '', '?all'): site.test_client().get('/' + query)")
        self.assertEqual(list(answers(self.watch(1)).values()), ["torn"])

    def test_a_call_that_ends_its_process_is_no_pass(self):
        report = self.after_quiet_calls(3, "act(lambda: (both(db), os._exit(0)))")
        self.assertIn("its process has ended", doubts(report))

    def test_a_call_that_waits_for_all_its_children_does_not_wait_for_the_fork_server(self):
        script = """
def reap():
    os.fork() or os._exit(0)
    try:
        while True: os.wait()
    except ChildProcessError: both(db)
act(reap)
"""
        self.assert_cause("guard", "start a process", CODE, QUIET + script)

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
