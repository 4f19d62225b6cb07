"""Judging, on values alone."""

import unittest

import support  # noqa: F401

from effectgate.values import Change, Listing, Outcome, State, Table
from effectgate.judging.claims import is_like
from effectgate.judging.faults import judge


def state(digest):
    change = Change(Table(("x",), (), (), True), Listing(0, ()), Listing(1, ("[1]",)), digest)
    return State({"t": change}, {})


BEFORE, AFTER, BETWEEN = State({}, {}), state(1), state(2)


class JudgeTest(unittest.TestCase):
    def verdicts(self, ended, positive, claims_success, after=AFTER, claimed_when_clean=False):
        """For the three states: before, after and between."""
        claims = {"claims_success": claims_success, "claimed_when_clean": claimed_when_clean}
        return [
            judge(Outcome(ended), s, after, positive=positive, **claims) for s in (BEFORE, after, BETWEEN)
        ]

    def test_a_positive_reply_must_agree_with_the_state(self):
        self.assertEqual(self.verdicts("returned", True, True), [["lost"], [], ["torn"]])
        self.assertEqual(self.verdicts("raised", True, False), [[], ["applied"], ["torn"]])

    def test_a_kill_or_a_refusal_may_leave_either_state(self):
        self.assertEqual(self.verdicts("killed", True, False), [[], [], ["torn"]])
        self.assertEqual(self.verdicts("raised", False, False), [[], [], ["torn"]])

    def test_nothing_is_lost_when_nothing_was_to_change(self):
        self.assertEqual(self.verdicts("returned", True, True, after=BEFORE), [[], [], ["torn"]])

    def test_a_negative_case_may_claim_only_what_it_claimed_when_clean(self):
        self.assertEqual(self.verdicts("returned", False, True)[0], ["wrong-response"])
        self.assertEqual(self.verdicts("returned", False, True, claimed_when_clean=True)[0], [])


class LikenessTest(unittest.TestCase):
    def test_values_must_match_only_where_the_examples_agree(self):
        examples = [{"ok": True, "id": 1}, {"ok": True, "id": 2}]
        self.assertTrue(is_like({"ok": True, "id": 9}, examples))
        unlike = [{"ok": False, "id": 1}, {"ok": 1, "id": 1}, {"ok": True}, None, [True, 1]]
        unlike += [{"ok": True, "id": value} for value in (None, 0, -1, 1.0, "1")]
        self.assertEqual([reply for reply in unlike if is_like(reply, examples)], [])

    def test_a_length_is_free_only_if_it_varied(self):
        self.assertFalse(is_like([1, 1, 1], [[1], [1]]))
        self.assertTrue(is_like([1, 1, 1], [[1], [1, 1]]))
        self.assertFalse(is_like([], [[1], [1, 1]]))
