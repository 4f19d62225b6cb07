"""Generated programs under watch. PROGRAMS=1000 makes it a long run."""

import os
import random

from tests.programs import SETUP, generate_for_watch
from tests.support import PRELUDE
from tests.watching import WatchTest, can_watch

SCRIPT = f"""
import app, contextlib, sqlite3
for is_valid in True, False:
    db = sqlite3.connect(":memory:"); db.executescript({";".join(SETUP)!r})
    with contextlib.suppress(KeyError, SystemExit): app.act(db, is_valid)
"""


@can_watch
class GeneratedTest(WatchTest):
    def test_no_buggy_program_passes_and_no_correct_one_gets_a_finding(self):
        self.write("script.py", SCRIPT)
        for seed in range(int(os.environ.get("PROGRAMS", "50"))):
            code, statuses = generate_for_watch(random.Random(seed))
            with self.subTest(seed=seed):
                self.write("app.py", PRELUDE + code)
                done = self.execute(self.words("--function", "app:act"))
                self.assertIn(done.returncode, statuses, f"{code}\n{done.stdout}{done.stderr}")
