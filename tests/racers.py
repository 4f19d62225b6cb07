"""Generated pairs of callers, raced by the reduced search and by one that leaves nothing out."""

import json
import random
from unittest import mock

from effectgate.gates import races
from effectgate.gates.schedules import Step
from effectgate.model.finding import Judgement
from effectgate.model.verdicts import Gate
from tests.support import ProjectTest

SETUP = [
    *(f"CREATE TABLE {name} (n); INSERT INTO {name} VALUES (1)" for name in ("a", "b", "settings", "mirror")),
    "CREATE TRIGGER copy AFTER UPDATE ON b BEGIN UPDATE mirror SET n = new.n; END",
    "CREATE TABLE parent (id INTEGER PRIMARY KEY); INSERT INTO parent VALUES (1)",
    "CREATE TABLE child (n REFERENCES parent ON DELETE CASCADE); INSERT INTO child VALUES (1)",
    "CREATE VIEW both_tables AS SELECT a.n + b.n AS n FROM a, b",
    "CREATE VIRTUAL TABLE words USING fts5 (n)",
]
READS = [
    *["SELECT n FROM settings"] * 6,
    *["SELECT n FROM a", "SELECT n FROM b"] * 2,
    *("SELECT n FROM mirror", "SELECT count(*) FROM child", "SELECT n FROM both_tables"),
    *("SELECT count(*) FROM words", "SELECT count(*) FROM A"),
]
WRITES = [
    *["UPDATE a SET n = :seen", "UPDATE b SET n = :seen"] * 3,
    *("UPDATE a SET n = n * 2", "DELETE FROM parent", "INSERT INTO words VALUES (:seen)"),
    *("UPDATE a SET n = 0 WHERE 0", "INSERT INTO scratch VALUES (:seen)"),
]
CODE = """
def connect(path):
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript("PRAGMA foreign_keys = ON; CREATE TEMP TABLE scratch (n)")
    return db

def act(db, blocks, attempts, on_failure):
    seen = 1
    for block in blocks:
        for attempt in range(attempts):
            try:
                for sql in block:
                    for (n,) in db.execute(sql, {"seen": seen}).fetchall():
                        seen = seen * 3 + n
                break
            except sqlite3.OperationalError:
                db.rollback()
        else:
            if on_failure:
                db.execute(on_failure)
            raise TimeoutError(seen)
    return seen
"""


def caller(chance):
    def some(kinds, least, most):
        return [chance.choice(chance.choice(kinds)) for _ in range(chance.randint(least, most))]

    begin = chance.choice(["BEGIN", "BEGIN", "BEGIN IMMEDIATE"])
    transaction = [begin, *some([READS], 0, 2), *some([WRITES, WRITES, READS], 1, 4), "COMMIT"]
    blocks = [some([READS], 0, 3), transaction, some([READS, WRITES], 0, 1)]
    on_failure = chance.choice([None, None, None, "UPDATE settings SET n = 2"])
    return {"blocks": blocks, "attempts": chance.choice([1, 1, 2]), "on_failure": on_failure}


class ReductionTest(ProjectTest):
    def ends_of_every_play(self):
        """Each state with its replies, and whether that is a race. Nothing ends the search early."""
        ends, plays = set(), []

        def is_suspect(standard, play):
            replies = tuple(o.raised.names[0] if o.raised else o.reply for o in play.outcomes)
            callers = tuple(case.id for case in standard.pair.cases)
            if callers[0] == callers[1]:  # it does not matter which of the two got which
                replies = tuple(sorted(replies, key=str))
            ends.add((callers, play.state.key, replies, standard.fit(play).name))
            plays.append(play)
            return False

        with (
            mock.patch("effectgate.judge.races.SerialRuns.is_suspect", is_suspect),
            # These programs need not be all-or-nothing, nor change anything.
            mock.patch("effectgate.gates.targets.FaultRunner.each", lambda *_: []),
            mock.patch("effectgate.judge.clean.judge_effects", lambda *_: Judgement(Gate.EFFECTS)),
        ):
            self.report(0, gate="races")
        return ends, len(plays)

    def compare(self, seeds):
        """The counts of plays in both searches, and of the programs that have a race."""
        counts = [0, 0, 0]
        for seed in seeds:
            chance = random.Random(seed)
            cases = [{"id": name, "request": caller(chance)} for name in "xy"]
            for mode in ("DELETE", "WAL"):
                with self.subTest(seed=seed, mode=mode, cases=json.dumps(cases)):
                    setup = [f"PRAGMA journal_mode = {mode}", *SETUP]
                    self.project(CODE, setup=setup, connection="app.py:connect", cases=cases)
                    reduced, few = self.ends_of_every_play()
                    with mock.patch.object(races, "step_of", lambda caller, _: Step(caller)):
                        full, many = self.ends_of_every_play()
                    self.assertEqual(reduced, full)
                    has_a_race = any(fit == "NO" for *_, fit in full)
                    counts = [sum(pair) for pair in zip(counts, (few, many, has_a_race))]
        return counts
