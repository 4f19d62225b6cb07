"""The reduced race search ends in every way that the full one does. PAIRS=300 makes it a long run."""

import os

from tests import racers


class SweepTest(racers.ReductionTest):
    def test_generated_pairs_in_both_journal_modes(self):
        count = int(os.environ.get("PAIRS", "12"))
        few, many, with_a_race = self.compare(range(count))
        self.assertLess(few, many * 0.6)
        self.assertGreater(with_a_race, count / 2)
