"""The watched tests can't notice a sweep, and a run leaves nothing behind however it ends."""

import os
import signal
import subprocess
import time
from pathlib import Path

from tests.support import ATOMIC, TORN, findings, needs_libraries, rows
from tests.watching import PYTEST, WatchTest, answers, can_watch


def processes_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if (entry / "cwd").readlink() == folder:
                found.append(int(entry.name))
        except OSError:  # it has ended, or is someone else's
            pass
    return found


@can_watch
class UnnoticedTest(WatchTest):
    def test_one_write_each_to_a_database_a_file_a_socket_a_pipe_and_a_mock(self):
        code = """
        def act(db, files, channel, pipe, notify):
            assert (text := files[2].read(3)) == "one"
            for file in files[:2]: file.write(text); file.flush()
            channel.sendall(b"one"), os.write(pipe, b"one"), notify(), print("one")
            with db: db.execute(TAKE)
            with db: db.execute(NOTE)
        """
        script = """
        import socket
        from unittest import mock
        with open("input.txt", "w") as file: file.write("onetwo")
        files = open("appended.txt", "a"), open("both.txt", "w+"), open("input.txt")
        (near, far), (output, pipe), notify = socket.socketpair(), os.pipe(), mock.Mock()
        act(db, files, near, pipe, notify)
        notify.assert_called_once()
        assert (far.recv(999), os.read(output, 999), files[2].read()) == (b"one", b"one", "two")
        """
        self.assertEqual(answers(self.watch_act(1, code, script)), {"act": "torn"})
        self.assertEqual(
            rows(self.folder / "real.db", "SELECT quantity, note FROM stock, orders"), [(9, "x")]
        )
        self.assertEqual(
            [(self.folder / name).read_text() for name in ("appended.txt", "both.txt")], ["one"] * 2
        )
        self.assertEqual(self.done.stdout.splitlines().count("one"), 1)

    def test_shared_memory_gets_one_write(self):
        code = "def act(db, shared): both(db); shared[0] += 1"
        self.assert_cause(
            "differs", "no reply", code, "import mmap; m = mmap.mmap(-1, 1); act(db, m); assert m[0] == 1"
        )

    def test_no_trial_holds_the_real_database_open_for_writing(self):
        code = """
        import fcntl
        REAL = os.getpid()
        def act(db):
            both(db), both(other := sqlite3.connect("real.db"))
            for name in os.listdir("/proc/self/fd") if os.getpid() != REAL else ():
                if os.path.realpath("/proc/self/fd/" + name).startswith(os.getcwd()):
                    assert fcntl.fcntl(int(name), fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        """
        for mode in ("DELETE", "WAL"):
            with self.subTest(mode):
                script = f"db.close(); db = opened(mode={mode!r}); act(db); assert count(db) == 2"
                self.assertEqual(answers(self.watch_act(1, code, script)), {"act": "torn"})

    def test_the_tests_transaction_keeps_its_journal_and_its_lock(self):
        code = "def act(path): both(sqlite3.connect(path))"
        script = """
        import subprocess
        opened("other.db").close()
        db.execute(NOTE)
        act("other.db")
        assert os.path.exists("real.db-journal")
        rival = "import sqlite3; sqlite3.connect('real.db', timeout=0).execute('BEGIN IMMEDIATE')"
        assert b"is locked" in subprocess.run([sys.executable, "-c", rival], capture_output=True).stderr
        db.commit()
        """
        self.watch_act(0, code, script)
        self.assertEqual(rows(self.folder / "real.db", "SELECT count(*) FROM orders"), [(1,)])

    def test_an_idle_transaction_takes_no_lock(self):
        code = "def act(): both(sqlite3.connect('real.db', timeout=0))"
        self.watch_act(0, code, "db.execute('BEGIN'); act()")

    def test_a_half_read_cursor_goes_on(self):
        script = """
        [save(db, n) for n in range(3)]
        notes = db.execute("SELECT note FROM orders WHERE id < 4")
        assert next(notes) == (0,)
        act(db)
        assert list(notes) == [(1,), (2,)]
        """
        self.watch_act(1, TORN, script)

    def test_mocks_of_the_system_and_the_tests_own_trace_see_only_the_call(self):
        script = """
        from contextlib import ExitStack
        from unittest import mock
        db, seen = opened(":memory:"), []
        db.set_trace_callback(seen.append)
        with ExitStack() as stack:
            mocks = [stack.enter_context(mock.patch(name)) for name in %r.split()]
            act(db)
        assert not any(each.called for each in mocks), mocks
        assert seen == ["BEGIN ", TAKE, NOTE, "COMMIT"], seen
        """
        self.watch_act(
            0, ATOMIC, script % "builtins.open os.fork os.kill os.listdir socket.socket time.sleep"
        )
        self.watch_act(3, ATOMIC, script % "os.open os.getpid os.getcwd pickle.dumps")  # no trial can run

    def test_a_mocked_file_system_costs_no_fault(self):
        script = "from unittest import mock\nwith mock.patch('os.path.isfile', return_value=False): act(db)"
        (finding,) = findings(self.watch_act(1, TORN, script))
        self.assertEqual(finding["faults"], ["error", "lock", "disk", "kill"])

    def test_a_connection_still_refuses_another_thread(self):
        script = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            errors = [pool.submit(use, db).exception() for use in (count, sqlite3.Connection.close)]
            assert pool.submit(count, opened(check_same_thread=False)).result() == 0
        assert all("in that same thread" in str(error) for error in errors), errors
        act(db)
        """
        self.watch_act(0, ATOMIC, script)

    def test_nothing_is_kept_alive(self):
        script = """
        import gc, weakref
        gc.disable()
        def test():
            act(other := opened(":memory:"))
            return weakref.ref(argument := {1}), act(other, argument)
        assert test()[0]() is None
        """
        self.watch_act(0, "def act(db, *_): both(db)", script)

    def test_an_exception_passes_through_untouched(self):
        code = """
        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class Refused(Exception): pass
        def act(db):
            with db: db.execute(NOTE); raise Refused
        """
        self.watch_act(0, code, "try: act(db)\nexcept Refused: pass")

    def test_a_call_that_cannot_be_forked_is_made_and_is_no_pass(self):
        script = "import posix; posix.fork = lambda: 1 / 0; act(db); assert count(db) == 1"
        self.assert_cause("other", "could not be forked", ATOMIC, script)

    def test_a_seed_a_time_limit_and_warnings(self):
        code = """
        import random
        def act(db):
            with db: db.execute("UPDATE stock SET quantity = ?", [n := random.randrange(100)])
            if os.getpid() != REAL: time.sleep(0.2)
            return n
        REAL = os.getpid()
        """
        script = """
        import signal, threading, warnings
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        random.seed(1); signal.alarm(1)
        with warnings.catch_warnings(record=True, action="always") as warned:
            assert act(db) == random.Random(1).randrange(100)
        assert signal.alarm(0) == 1 and not warned, warned
        """
        self.watch_act(0, code, script)

    def test_a_retry_may_draw_another_random_id_but_must_store_it_everywhere(self):
        code = """
        import random
        def act(db):
            first = ref = random.getrandbits(62)
            for is_last in (False, True):
                try:
                    with db:
                        db.execute("INSERT INTO orders (note) VALUES (?)", [ref])
                        db.execute("INSERT INTO stock VALUES (?, 1)", [%s])
                    return
                except sqlite3.OperationalError:
                    if is_last: raise
                    ref = random.getrandbits(62)
        """
        for script in ("act(db)", "import random; random.seed(1); act(db)"):
            self.watch_act(0, code % "ref", script)
            self.assertEqual(answers(self.watch_act(1, code % "first", script)), {"act": "torn"})

    def test_a_finding_stands_where_only_the_seed_makes_the_clean_runs_agree(self):
        code = """
        import random
        def act(db):
            with db: db.execute("UPDATE stock SET quantity = ?", [random.randrange(100, 900)])
            with db: db.execute(NOTE)
        """
        self.assertEqual(answers(self.watch_act(1, code, "act(db)")), {"act": "torn"})

    def test_the_tests_garbage_is_not_collected_in_a_trial(self):
        code = "def act(db): db.execute(NOTE); db.commit()"
        script = """
        import gc, tempfile
        gc.disable()
        cycle = [tempfile.TemporaryDirectory(dir=".")]; cycle.append(cycle); del cycle
        act(db)
        """
        self.assertEqual(self.watch_act(0, code, script)["watch"]["unjudged"], {"left-open": 1})

    @needs_libraries
    def test_pytest_gives_the_same_results(self):
        self.app(TORN.replace("    with db:", "    print('once')\n    with db:", 1))
        tests = """
        import app, inspect, pytest, sqlite3
        def test_output(capfd): app.act(app.opened()); assert capfd.readouterr().out == "once\\n"
        def test_error():
            with pytest.raises(sqlite3.OperationalError, match="no such table"): app.act(sqlite3.connect(""))
        def test_signature(): assert (app.act.__name__, str(inspect.signature(app.act))) == ("act", "(db)")
        def test_that_fails():
            reply = app.act(app.opened(":memory:"))  # within the assert, pytest would print its addresses
            assert reply == "done"
        """
        self.write("test_it.py", tests)
        command = [*PYTEST, "-rA", "--tb=no", "--no-header", "-qq"]
        plain = self.execute(command).stdout
        self.assertEqual((plain.count("PASSED"), plain.count("FAILED")), (3, 1))
        self.watch(2, "--function", "app:act", command=command)
        self.assertTrue(self.done.stdout.startswith(plain), self.done.stdout)


@can_watch
class LeftoversTest(WatchTest):
    HANGS = """
    REAL = os.getpid()
    def act(db):
        try: both(db)
        finally:
            while os.getpid() != REAL and %s: time.sleep(1)
    """

    def assert_nothing_is_left(self, *orders):
        deadline = time.monotonic() + 10  # after a kill, the janitor needs a moment
        while (processes_in(self.folder) or os.listdir(self.scratch)) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertEqual((processes_in(self.folder), os.listdir(self.scratch)), ([], []))
        self.assertIn(rows(self.folder / "real.db", "SELECT count(*) FROM orders")[0][0], orders)

    def test_after_a_sweep_that_hangs(self):
        for when in ("True", "'injected' in str(sys.exception())"):
            with self.subTest(when):
                report = self.watch_act(3, self.HANGS % when, "act(db)", "--timeout", "0.5")
                self.assertIn("timed out after 0.5 s", report["cases"][0]["inconclusive"][0]["reason"])
                self.assert_nothing_is_left(1)

    def test_after_a_fork_that_hangs(self):
        script = "os.register_at_fork(after_in_child=lambda: time.sleep(999)); act(db)"
        self.assert_cause("other", "could not be forked", ATOMIC, script, "--timeout", "0.5")
        self.assert_nothing_is_left(1)

    def stopped_in_a_trial(self, stop):
        script = "first(db); print(flush=True)\ntry: act(db); time.sleep(999)\nfinally: print('tidied up')"
        self.app(self.HANGS % "True" + "def first(db): save(db, os.environ['A_TOKEN']); both(db)", script)
        self.env["A_TOKEN"] = "not-for-a-report"
        words = self.words("--function", "app:act", "--function", "app:first", "--timeout", "200")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(words, cwd=self.folder, env=self.env, start_new_session=True, **pipes) as run:
            run.stdout.readline()
            while len(processes_in(self.folder)) < 5 and run.poll() is None:  # with the janitor and a trial
                time.sleep(0.02)
            os.killpg(run.pid, stop)
            output = run.communicate(timeout=60)[0]
        self.assert_nothing_is_left(2, 3)  # the real call may have been made
        return run.returncode, output

    def test_after_ctrl_c(self):
        for stop in (signal.SIGINT, signal.SIGTERM):
            with self.subTest(stop):
                status, output = self.stopped_in_a_trial(stop)
                self.assertEqual(status, 130)
                self.assert_nothing_is_left(2)  # it was stopped before the real call
                self.assertRegex(output, r"(?s)tidied up.*FAIL  app:first: torn.*<secret 1>.*interrupted")

    def test_after_a_kill(self):
        self.assertEqual(self.stopped_in_a_trial(signal.SIGKILL)[0], -signal.SIGKILL)
