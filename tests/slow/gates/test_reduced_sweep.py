"""The sweep finds what the full one finds. PROGRAMS=300 makes it a long run."""

import json
import os
import random

from tests import handlers
from tests.support import ProjectTest, findings


class ReducedSweepTest(ProjectTest):
    def generate(self, seed, family):
        code, suite = handlers.generate(random.Random(f"{family} {seed}"), family)
        self.project(code, **suite)
        return f"{code}\n{suite}"

    def sweep(self):
        """The exit status, and each finding with the columns of the faults that show it."""
        done = self.run_cases("--json")
        report = json.loads(done.stdout)
        self.trials = report["trials"]
        found = sorted((json.dumps(each.get("accept")), each.get("faults")) for each in findings(report))
        return done.returncode, found

    def test_it_finds_the_same_with_fewer_trials(self):
        statuses, trials = set(), {"reduced": 0, "full": 0}
        for family in handlers.FAMILIES:
            for seed in range(int(os.environ.get("PROGRAMS", "45")) // len(handlers.FAMILIES)):
                with self.subTest(family, seed=seed):
                    program, reduced = self.generate(seed, family), self.sweep()
                    trials["reduced"] += self.trials
                    with handlers.every_trial():
                        self.assertEqual(reduced, self.sweep(), program)
                    trials["full"] += self.trials
                    statuses.add(reduced[0])
        self.assertLessEqual({0, 1}, statuses)
        self.assertLess(trials["reduced"], 0.6 * trials["full"])

    def assert_is_caught(self, rule, family):
        for seed in range(15):
            self.generate(seed, family)
            status, _ = self.sweep()
            with rule((self.folder / "app.py").read_text()):
                if (status, self.sweep()[0]) == (1, 0):
                    return
        self.fail("that rule passed no buggy program")

    def test_the_programs_catch_one_trial_for_the_same_blocks(self):
        self.assert_is_caught(handlers.one_trial_for_the_same_blocks, "a local variable")
        self.assert_is_caught(handlers.one_trial_for_the_same_blocks, "a context manager's flag")

    def test_the_programs_catch_a_sweep_with_only_locks_and_kills(self):
        self.assert_is_caught(handlers.only_locks_and_kills, "the kind of error")
