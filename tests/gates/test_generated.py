"""No generated program with a bug passes, and no correct one gets a finding."""

from tests import programs


class QuickTest(programs.GeneratedTest):
    def test_a_few_programs(self):
        self.check_programs(range(6), programs.VALUES)
