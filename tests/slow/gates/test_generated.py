"""More generated programs, with times in whole seconds too. PROGRAMS=1000 makes it a long run."""

import os

from tests import programs


class LongTest(programs.GeneratedTest):
    def test_many_programs(self):
        count = int(os.environ.get("PROGRAMS", "80"))
        self.check_programs(range(100, 100 + count), programs.VALUES + programs.SLOW_VALUES)
