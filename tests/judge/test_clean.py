"""The response and effects gates, on values alone."""

import unittest

from effectgate.judge.clean import judge_effects, judge_response
from effectgate.judge.escapes import Work
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.state import Listing, Part, PartKind, row_of
from effectgate.model.trial import Start, Trial
from tests.values import (
    AFTER,
    BEFORE,
    CLOCK,
    NEGATIVE,
    OK,
    POLICY,
    POSITIVE,
    TABLE,
    T,
    reasons,
    returns,
    state,
    trial,
    words,
)

START = Start("", "", True, {T: TABLE}, {})


class CleanRunTest(unittest.TestCase):
    def test_success_tells_true_from_1_and_1_from_1_point_0(self):
        success = {"ok": True, "body": {"count": 1}}
        policy = POLICY._replace(success=success)
        replies = [
            {"ok": ok, "body": {"count": count, "more": 0}} for ok, count in ((True, 1), (1, 1), (True, 1.0))
        ]
        runs = [trial(returns(reply, success), AFTER) for reply in replies]
        found = [words(judge_effects(POSITIVE, run, policy, START, Work())) for run in runs]
        self.assertEqual(found, [[], ["applied"], ["applied"]])

    def test_a_refusal_may_be_a_success_only_if_the_case_says_so(self):
        success = {"ok": True}
        policy, run = (
            POLICY._replace(success=success),
            trial(returns(success, success), BEFORE),
        )
        cases = (NEGATIVE, NEGATIVE._replace(response=success))
        found = [words(judge_response(case, run, policy, START)) for case in cases]
        self.assertEqual(found, [["wrong-response"], []])

    def test_a_column_that_defaults_to_the_clock_masks_only_the_current_time(self):
        case = POSITIVE._replace(state={"t": (row_of(["2030-01-31"]),)})
        start = START._replace(tables={T: TABLE._replace(clocked=(0,))})
        for value, expected in (("2027-01-15 08:00:03", []), ("2027-01-15 08:01:00", ["wrong-state"])):
            run = Trial(OK, state(value), {"t": Listing(1, (row_of([value]),))}, clock=CLOCK)
            self.assertEqual(words(judge_effects(case, run, POLICY, start, Work())), expected)

    def test_a_literal_is_not_taken_for_a_placeholder_unless_the_suite_says_so(self):
        case, token = POSITIVE._replace(state={"t": (row_of(["pending"]),)}), "3f9a1c77d2e04b65"
        run = Trial(OK, state(token), {"t": Listing(1, (row_of([token]),))})
        (finding,) = judge_effects(case, run, POLICY, START, Work()).findings
        self.assertIn('"volatile": ["t.x"]', finding.hint)

    def test_a_literal_row_has_a_type(self):
        case = POSITIVE._replace(state={"t": (row_of([1]),)})
        for value, expected in ((1, []), (1.0, ["wrong-state"]), ("1", ["wrong-state"])):
            run = Trial(OK, state(value), {"t": Listing(1, (row_of([value]),))})
            self.assertEqual(words(judge_effects(case, run, POLICY, START, Work())), expected)

    def test_a_table_is_not_taken_for_the_index_that_is_spelled_like_it(self):
        case, found = POSITIVE._replace(state={"t": ()}), {"t": Listing(0, ())}
        index, lookalike = Part(None, "t", PartKind.SEARCH_INDEX), Part(None, "t (index)")
        runs = [Trial(OK, state(1, part=part), found) for part in (index, lookalike)]
        self.assertEqual(
            [words(judge_effects(case, run, POLICY, START, Work())) for run in runs], [[], ["wrong-state"]]
        )

    def test_a_timeout_is_a_doubt_and_no_finding(self):
        judgement = judge_response(
            POSITIVE, trial(Outcome(Ending.TIMED_OUT, timeout=2), BEFORE), POLICY, START
        )
        self.assertEqual((words(judgement), reasons(judgement)[:28]), ([], "the call timed out after 2 s"))
