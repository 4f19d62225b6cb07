"""What a trial under watch keeps of the test's process, and what it is cut off from."""

import os

from tests.support import ProjectTest, linux_only, rows
from tests.watching import WatchTest, answers, can_watch

REFUSED = """
def act(db, other):
    try: other().execute(TAKE)
    except sqlite3.DatabaseError: return both(db)
    raise AssertionError("the write was let through")
"""


@can_watch
class ConnectionsTest(WatchTest):
    def test_a_read_only_connection_stays_read_only(self):
        script = """
        def reader(): return sqlite3.connect("file:real.db?mode=ro", uri=True, isolation_level=None)
        earlier = reader()
        act(db, lambda: earlier)
        act(db, reader)
        """
        self.assertEqual(answers(self.watch_act(0, REFUSED, script)), {"act": "passed"})

    def test_a_connection_keeps_the_users_authorizer(self):
        script = """
        other = sqlite3.connect("real.db", isolation_level=None)
        other.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_UPDATE))
        act(db, lambda: other)
        """
        self.assertEqual(answers(self.watch_act(0, REFUSED, script)), {"act": "passed"})

    def test_no_sweep_rests_on_clean_runs_that_end_otherwise_than_the_real_call(self):
        # The real call and the first trial each lead a session, and later trials do not.
        code = "def act(db): both(db); assert os.getpid() == os.getsid(0)"
        self.assert_cause("other", "clean runs differ in how they end", code, "act(db)")


@linux_only
class DescriptorsTest(ProjectTest):
    def in_a_trial(self, path):
        from effectgate.watch.agent import descriptors

        self.addCleanup(os.close, number := os.open(path, os.O_RDWR))
        descriptors.replace([number], str(self.scratch))
        return number

    def test_an_open_file_becomes_a_copy(self):
        os.write(number := self.in_a_trial(path := self.write("notes", "mine")), b"f")
        self.assertEqual((os.pread(number, 9, 0), path.read_text()), (b"fine", "mine"))

    def test_sqlites_files_do_not_since_a_lock_on_a_copy_would_let_it_delete_the_real_journal(self):
        rows(self.folder / "real", "CREATE TABLE t (x)")
        for path in (
            self.folder / "real",
            *(self.write(f"real-{end}", "x") for end in ("journal", "wal", "shm")),
        ):
            with self.subTest(path.name), self.assertRaises(OSError):
                os.lockf(self.in_a_trial(path), os.F_TLOCK, 0)
