"""Each cause has its words, with a remedy that suits where the case came from."""

import unittest

from effectgate.model.errors import Cause, because
from effectgate.report.advice import reason_for
from tests.values import POSITIVE
from tests.watch.values import CASE

ONLY_WITH_A_SUITE = (
    "NOTHING_TO_COMPARE LATE_CALL NO_SUCCESS REJECTION_LOOKS_ACCEPTED IMPORT_WRITES SPOILED_BY_BEFORE"
)


class AdviceTest(unittest.TestCase):
    def test_under_watch_no_remedy_names_a_key_or_a_flag_of_a_suite(self):
        for cause in Cause:
            if cause.name not in ONLY_WITH_A_SUITE.split():
                self.assertNotRegex(reason_for(because(cause, 7, 8, 9), CASE), '"|--gate', cause)

    def test_one_doubt_gets_a_remedy_for_each(self):
        doubt = because(Cause.ROWS_VARY, "log")
        reasons = [reason_for(doubt, case).split("; ") for case in (POSITIVE, CASE)]
        problem = "clean runs differ in the rows of log"
        self.assertEqual(reasons[0], [problem, 'make the code repeatable, or use "ignore"'])
        self.assertEqual(
            reasons[1],
            [problem, "leave its table or column out with --ignore, or check this call with a suite"],
        )

    def test_a_fact_stays_text(self):
        for cause in (Cause.UNREADABLE, Cause.COULD_NOT_RUN, Cause.UNCLEAR_REPLY):
            self.assertIn("{0}; {x", reason_for(because(cause, "{0}; {x"), POSITIVE))

    def test_each_cause_has_words(self):
        self.assertEqual(
            {cause for cause in Cause if reason_for(because(cause, 7, 8, 9), POSITIVE)}, set(Cause)
        )
