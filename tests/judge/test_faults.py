"""Judging a sweep, on values alone."""

import unittest

from effectgate.model.faults import kind_named
from effectgate.model.finding import Judgement
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.state import Part
from effectgate.model.verdicts import Gate
from tests.values import (
    AFTER,
    BEFORE,
    BETWEEN,
    KILLED,
    NEGATIVE,
    NO,
    OK,
    RAISES,
    history,
    judged,
    reasons,
    returns,
    state,
    words,
)


class SweepTest(unittest.TestCase):
    def verdicts(self, outcome, after=AFTER, **case):
        """For the three states: before, after and between."""
        return [
            words(judged(history((outcome, left), after=after, **case))) for left in (BEFORE, after, BETWEEN)
        ]

    def test_a_positive_reply_must_agree_with_the_state(self):
        self.assertEqual(self.verdicts(OK), [["lost"], [], ["torn"]])
        self.assertEqual(self.verdicts(RAISES), [[], ["applied"], ["torn"]])

    def test_a_kill_or_a_rejection_may_leave_either_state(self):
        self.assertEqual(self.verdicts(KILLED), [[], [], ["torn"]])
        self.assertEqual(self.verdicts(RAISES, case=NEGATIVE, clean=NO), [[], [], ["torn"]])

    def test_nothing_is_lost_when_nothing_was_to_change(self):
        self.assertEqual(self.verdicts(OK, after=BEFORE), [[], [], ["torn"]])

    def test_a_negative_case_may_claim_only_what_it_claimed_when_clean(self):
        self.assertEqual(self.verdicts(OK, case=NEGATIVE, clean=NO)[0], ["wrong-response"])
        stated = judged(history((OK, BEFORE), case=NEGATIVE._replace(response="ok"), after=BEFORE))
        self.assertEqual((words(stated), reasons(stated)), ([], ""))

    def test_a_refusal_with_the_reply_of_a_success_is_no_pass(self):
        self.assertIn("must be rejected", reasons(judged(history(case=NEGATIVE, after=BEFORE))))

    def test_an_unclear_reply_passes_only_where_either_answer_would(self):
        unclear = returns("hm")
        self.assertEqual(self.verdicts(unclear), [[], [], ["torn"]])
        for left in (BEFORE, AFTER):
            self.assertIn('unclear whether "hm"', reasons(judged(history((unclear, left)))))
        self.assertEqual(reasons(judged(history((unclear, BEFORE), after=BEFORE))), "")

    def test_a_finding_is_a_verdict_its_tables_and_the_claim(self):
        other = state(1, part=Part(None, "u"))
        attempts = [(RAISES, BETWEEN), (KILLED, state(3)), (OK, BETWEEN), (RAISES, other), (RAISES, BEFORE)]
        found = [
            (sorted(f.extent.kept), sorted(f.extent.missing), f.claims_success, len(f.faults))
            for f in judged(history(*attempts)).findings
        ]
        self.assertEqual(
            found, [(["t"], ["t"], False, 2), (["t"], ["t"], True, 1), (["u"], ["t", "u"], False, 1)]
        )

    def test_a_fault_that_did_not_fire_is_no_pass(self):
        self.assertIn("another path", reasons(judged(history((OK._replace(fault_fired=False), AFTER)))))

    def test_a_process_that_died_or_hung_is_no_pass(self):
        for ending, why in ((Ending.DIED, "no reply"), (Ending.TIMED_OUT, "timed out")):
            self.assertIn(why, reasons(judged(history((Outcome(ending), BEFORE)))))

    def test_a_last_clean_run_that_differs_takes_the_finding_back(self):
        judgement = judged(history((RAISES, BETWEEN), again=(OK, BETWEEN)))
        self.assertEqual((words(judgement), reasons(judgement)[:24]), ([], "clean runs differ in t.x"))

    def test_the_replys_token_must_be_the_stored_one(self):
        one, two, three, four = "3f9a1c77d2e04b65", "b81e5d09aa47c3f2", "0c6b72e9f1d85a34", "e47d20b8c95f6a13"
        clean = {
            "clean": returns(f"/orders/{one}"),
            "after": state(one),
            "again": (returns(f"/orders/{two}"), state(two)),
        }
        found = [
            words(judged(history((returns(f"/orders/{told}"), state(three)), **clean)))
            for told in (three, four)
        ]
        self.assertEqual(found, [[], ["wrong-response"]])


class OrderTest(unittest.TestCase):
    def test_the_worst_finding_comes_first(self):
        more_tables = BETWEEN._replace(changes={**BETWEEN.changes, **state(1, part=Part(None, "u")).changes})
        damaged = AFTER._replace(damage=("broken",))
        attempts = [
            (RAISES, AFTER),
            (RAISES, BETWEEN),
            (RAISES, more_tables),
            (OK, BEFORE),
            (RAISES, damaged),
        ]
        ordered = Judgement(Gate.EFFECTS).then(judged(history(*attempts)))
        self.assertEqual(words(ordered), ["corrupt", "lost", "torn", "torn", "applied"])
        self.assertEqual([len(finding.extent.kept) for finding in ordered.findings[2:4]], [2, 1])

    def test_a_finding_leads_with_a_real_fault_and_then_with_one_that_has_a_reply(self):
        def lead(*names):
            swept = history(*((KILLED if name == "kill" else RAISES, BETWEEN) for name in names))
            kinds = map(kind_named, names)
            attempts = [a._replace(fault=a.fault._replace(kind=k)) for a, k in zip(swept.attempts, kinds)]
            return judged(swept._replace(attempts=tuple(attempts))).findings[0].trial.kind.name

        leads = [lead("error"), lead("error", "kill"), lead("error", "kill", "disk")]
        self.assertEqual(leads, ["error", "kill", "disk"])

    def test_a_case_that_was_not_swept_never_passes(self):
        self.assertIn("first two clean runs differed", reasons(judged(history()._replace(attempts=None))))
