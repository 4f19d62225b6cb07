"""The races gate."""

import random
import unittest
from unittest import mock

from effectgate.gates.schedules import Step, step_of, unplayed
from effectgate.model.statement import Statement
from effectgate.model.trial import Schedule
from tests.support import ATOMIC, COUNTER, SCHEMA, TORN, ProjectTest, findings, verdicts


class RaceTest(ProjectTest):
    def test_a_counter_that_returns_none(self):
        finding = self.assert_needs_the_lock(COUNTER)
        self.assertEqual("".join(step["caller"] for step in finding["schedule"]), "ABBBBAAA")
        self.assertEqual(finding["schedule"][0]["at"], [self.line_of("fetchone")])
        self.assertEqual(finding["kept"]["stock"]["added"], [["tea", 11]])
        self.assertEqual([run["kept"]["stock"]["added"] for run in finding["serial"]], [[["tea", 12]]] * 2)
        self.assertEqual(findings(self.report(1, "--only", finding["trial"])), [finding])

    def test_a_race_that_needs_two_preemptions(self):
        code = """
            SWITCHES = "SELECT count(*) FROM log a JOIN log b ON b.rowid = a.rowid + 1 AND a.pid <> b.pid"
            def act(db):
                for _ in range(2):
                    db.execute("INSERT INTO log VALUES (?)", (os.getpid(),))
                db.execute(f"{TAKE} WHERE ({SWITCHES}) < 3")
        """
        suite = {"setup": [*SCHEMA, "CREATE TABLE log (pid)"], "ignore": ["log"]}
        finding = self.assert_finds("race", code, "races", connection={"isolation_level": None}, **suite)
        self.assertEqual(finding["trial"], "one/race/one/A.1.2")

    def test_a_clock_that_ticks_during_the_search_is_no_race(self):
        code = f"""
            TICKED = {str(self.root / "ticked")!r}
            def act(db):
                seen = db.execute("SELECT count(*) FROM orders").fetchall()
                if seen != db.execute("SELECT count(*) FROM orders").fetchall():
                    open(TICKED, "w").close()
                with db:
                    db.execute("INSERT INTO orders (note) VALUES (?)", (os.path.exists(TICKED),))
        """
        self.assert_doubts("clean runs differ in orders.note", code, gate="races", allow=["files"])

    def test_a_bug_of_one_caller_is_no_race(self):
        self.project(TORN)
        self.assertEqual(verdicts(self.report(1, gate="races")), {"torn"})


class InconclusiveTest(ProjectTest):
    def test_a_case_with_no_partner_is_not_a_pass(self):
        cases = [{"id": "a"}, {"id": "b", "kind": "negative", "request": {"refuse": True}}]
        code = "def act(db, refuse=False): return refuse or both(db)"
        self.assert_doubts("no positive case", code, "--cases", "b", gate="races", cases=cases, setup=SCHEMA)

    def test_a_search_cut_short_is_inconclusive(self):
        self.project(ATOMIC)
        with mock.patch("effectgate.gates.races.MAX_SCHEDULES", 2):
            done = self.run_cases("--gate", "races")
        self.assertEqual(done.returncode, 3)
        self.assertIn("stopped at 2 schedules", done.stdout)
        self.assertIn("up to 2 preemptions", done.stdout)


class ScheduleTest(unittest.TestCase):
    """The search, on callers that are only lists of reads and writes."""

    STEPS = (
        ("r", Step(0, reads=frozenset("t"))),
        ("s", Step(0, reads=frozenset("s"))),
        ("w", Step(0, writes=frozenset("t"))),
        ("S", Step(0, writes=frozenset("s"))),
    )

    def explore(self, callers, reduced=True):
        """The letters of each play, with their callers."""

        def play(schedule):
            left, caller, letters = [list(c) for c in callers], schedule.first, []
            while any(left):
                if not left[caller] or len(letters) in schedule.preemptions:
                    caller = 1 - caller
                letters.append((caller, left[caller].pop(0)))
            return letters

        played, schedules = {}, [Schedule(0), Schedule(1)]
        while schedules:
            for schedule in schedules:
                played[schedule] = [
                    dict(self.STEPS)[letter if reduced else "w"]._replace(caller=c)
                    for c, letter in play(schedule)
                ]
            schedules = unplayed(played, set("st"))
        return list(map(play, played))

    @staticmethod
    def what_each_step_saw(letters):
        writes, saw = {"t": [], "s": []}, ([], [])
        for caller, letter in letters:
            table = writes["t" if letter in "rw" else "s"]
            saw[caller].append(len(table))
            table += [caller] * (letter in "wS")
        return repr((writes, saw))

    def test_every_order_with_two_preemptions_is_tried_once(self):
        orders = ["".join("AB"[c] for c, _ in letters) for letters in self.explore(("ww", "ww"))]
        self.assertEqual(orders, ["AABB", "BBAA", "ABBA", "BAAB", "ABAB", "BABA"])

    def test_more_reads_of_a_table_that_nobody_writes_add_no_schedule(self):
        self.assertEqual(len(self.explore(["s" * 20 + "rw"] * 2)), len(self.explore(["ssrw"] * 2)))
        self.assertGreater(len(self.explore(["s" * 20 + "rS"] * 2)), len(self.explore(["ssrS"] * 2)))

    def test_a_table_that_only_a_later_play_writes_is_searched_after_all(self):
        reads = [Step(caller, reads=frozenset("s")) for caller in (0, 0, 1, 1)]
        self.assertEqual(unplayed({Schedule(0): reads}, {"s"}), [])
        later = {Schedule(0): reads, Schedule(0, (3,)): [Step(0, writes=frozenset("s"))]}
        self.assertEqual(unplayed(later, {"s"}), [Schedule(0, (1,))])

    def test_a_change_of_the_schema_may_change_what_any_read_gives(self):
        def schedules(sql):
            change = step_of(1, Statement(1, sql, authorizations=1, writes=frozenset(["sqlite_master"])))
            return unplayed({Schedule(0): [Step(0, reads=frozenset("s"))] * 2 + [change]}, {"s"})

        self.assertEqual(schedules("ALTER TABLE s ADD y"), [Schedule(0, (1,))])
        self.assertEqual(schedules("CREATE TABLE IF NOT EXISTS s (x)"), [])

    def test_skipping_reorders_of_reads_loses_no_behaviour(self):
        self.assertLess(len(self.explore(("rrw", "rrw"))), len(self.explore(("www", "www"))))
        generator = random.Random(3)
        for _ in range(500):
            callers = [generator.choices("rsswS", [4, 4, 4, 4, 1], k=generator.randint(1, 6)) for _ in "AB"]
            few, every = self.explore(callers), self.explore(callers, reduced=False)
            self.assertEqual(set(map(self.what_each_step_saw, few)), set(map(self.what_each_step_saw, every)))
