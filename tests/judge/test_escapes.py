"""Judging what lies beyond the database, on values alone."""

import unittest

from effectgate.model.faults import kind_named
from effectgate.model.history import Play
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.statement import Place, Statement
from effectgate.model.trial import Schedule
from effectgate.snapshot.reader import matches
from tests.values import (
    AFTER,
    BEFORE,
    BETWEEN,
    KILLED,
    NEGATIVE,
    OK,
    RAISES,
    WRITE,
    T,
    history,
    judged,
    judged_race,
    reasons,
    returns,
    state,
    trial,
    words,
)

MAIL = Statement(2, "send(...)", Place(("app.py:2",)), outside="send", wording=1)
ELSEWHERE = Place(("app.py:9",))
TWICE = state(1, 1)


def calling(outcome, *calls):
    return outcome._replace(statements=(WRITE, *calls), statement_count=1 + len(calls))


def losing(left):
    return left._replace(lost_files={"a.png": "deleted"})


def swept(outcome, left, kind="error", resend=None, **more):
    one = history((outcome, left), **{"clean": calling(OK, MAIL)} | more)
    (attempt,) = one.attempts
    fault = attempt.fault._replace(kind=kind_named(kind))
    attempt = attempt._replace(fault=fault, trial=attempt.trial._replace(resend=resend))
    return one._replace(attempts=(attempt,))


def found(*arguments, **more):
    return words(judged(swept(*arguments, **more)))


class EscapeTest(unittest.TestCase):
    def test_a_call_escapes_only_where_the_database_is_as_before(self):
        row = [found(calling(RAISES, MAIL), left) for left in (BEFORE, BETWEEN, AFTER)]
        self.assertEqual(row, [["escaped"], ["torn"], ["applied"]])

    def test_a_call_that_failed_was_not_made(self):
        self.assertEqual(found(calling(RAISES, MAIL._replace(error="ConnectionError")), BEFORE), [])

    def test_an_alert_has_another_name_or_else_another_line_and_other_words(self):
        calls = [
            {"outside": "alert"},
            {"place": ELSEWHERE, "wording": 2},
            {"place": ELSEWHERE},
            {"wording": 2},
        ]
        row = [found(calling(RAISES, MAIL._replace(**other)), BEFORE) for other in calls]
        self.assertEqual(row, [[], [], ["escaped"], ["escaped"]])

    def test_a_kill_or_an_interrupt_answers_for_a_file_and_not_for_a_call(self):
        for outcome, kind in ((KILLED, "kill"), (RAISES, "interrupt")):
            self.assertEqual(found(calling(outcome, MAIL), BEFORE, kind), [])
            self.assertEqual(found(outcome, losing(BEFORE), kind), ["escaped"])

    def test_a_file_may_go_with_the_work(self):
        self.assertEqual(found(OK, losing(AFTER)), [])

    def test_a_positive_case_that_changes_no_row_may_call_and_delete_and_a_negative_one_may_not(self):
        self.assertEqual(found(calling(RAISES, MAIL), losing(BEFORE), after=BEFORE), [])
        self.assertEqual(
            found(RAISES, losing(BEFORE), after=BEFORE, case=NEGATIVE, clean=RAISES), ["escaped"]
        )

    def test_more_often_than_in_the_clean_run(self):
        (finding,) = judged(swept(calling(OK, MAIL, MAIL), AFTER)).findings
        self.assertEqual((str(finding.verdict), finding.extent), ("escaped", ({"send"}, set())))
        self.assertIn("more often", finding.message)

    def test_a_race_may_call_as_often_as_the_serial_run_that_explains_it(self):
        sent = calling(OK, MAIL)
        alone = (history(clean=sent),) * 2
        serial = Play(Schedule(0), (0, 1), (sent, sent), TWICE)

        def raced(outcomes, left):
            return words(judged_race(outcomes, left, (serial,), alone))

        self.assertEqual(raced((sent, sent), TWICE), [])
        self.assertEqual(raced((sent, RAISES), AFTER), [])
        self.assertEqual(raced((sent, calling(RAISES, MAIL)), AFTER), ["escaped"])
        self.assertEqual(raced((sent, calling(RAISES, MAIL._replace(outside="alert"))), AFTER), [])
        self.assertEqual(raced((sent, sent), AFTER), ["race"])

    def test_what_only_a_loser_calls_in_a_serial_run_is_an_alert(self):
        alerts = calling(RAISES, MAIL)
        serial = Play(Schedule(0), (0, 1), (OK, alerts), AFTER)
        self.assertEqual(words(judged_race((alerts, alerts), BEFORE, (serial,))), [])

    def test_only_a_star_is_special_in_a_path(self):
        patterns = ["*", "cache/*", "*.tmp", "cache/a/[1].tmp", "cache/a/1.tmp", "cache", "cache/a/???.tmp"]
        self.assertEqual([matches("cache/a/[1].tmp", p) for p in patterns], [True] * 4 + [False] * 3)


class InterruptTest(unittest.TestCase):
    def test_it_may_leave_either_state_and_no_open_transaction(self):
        row = [found(RAISES, left, "interrupt") for left in (BEFORE, BETWEEN, AFTER)]
        self.assertEqual(row, [[], ["torn"], []])
        self.assertEqual(found(RAISES._replace(left_open=True), BEFORE, "interrupt"), ["left-open"])

    def test_only_a_plain_claim_of_success_counts(self):
        self.assertEqual(found(OK, BEFORE, "interrupt"), ["lost"])
        judgement = judged(swept(returns("cancelled"), BEFORE, "interrupt"))
        self.assertEqual((words(judgement), reasons(judgement)), ([], ""))


class ResendTest(unittest.TestCase):
    def test_the_state_must_be_after_in_the_end(self):
        def row(first):
            return [found(RAISES, first, resend=trial(OK, last)) for last in (BEFORE, TWICE, AFTER)]

        self.assertEqual(row(AFTER), [["repeated"], ["repeated"], []])
        self.assertEqual(row(BETWEEN), [["torn"], ["torn"], []])
        self.assertEqual(row(BEFORE), [["torn"], ["torn"], []])

    def test_a_success_is_repeated_only_if_its_reply_is_lost(self):
        self.assertEqual(found(OK, AFTER, resend=trial(OK, TWICE)), [])
        self.assertEqual(found(OK, BETWEEN, resend=trial(OK, AFTER)), ["torn"])
        self.assertEqual(found(OK, AFTER, "lost-reply", trial(OK, TWICE)), ["repeated"])

    def test_an_unclear_reply_passes_only_if_either_answer_would(self):
        unclear = returns("hm")
        self.assertEqual(reasons(judged(swept(unclear, AFTER, resend=trial(OK, AFTER)))), "")
        self.assertIn("unclear", reasons(judged(swept(unclear, BETWEEN, resend=trial(OK, AFTER)))))

    def test_calls_count_over_both_unless_the_first_was_killed(self):
        again = trial(calling(OK, MAIL), AFTER)
        self.assertEqual(found(calling(RAISES, MAIL), BEFORE, resend=again), ["escaped"])
        self.assertEqual(found(calling(RAISES, MAIL), BEFORE, resend=trial(OK, AFTER)), [])
        self.assertEqual(found(calling(KILLED, MAIL), BEFORE, "kill", again), [])

    def test_either_call_may_leave_a_transaction_open(self):
        is_open = RAISES._replace(left_open=True)
        self.assertEqual(found(is_open, BEFORE, resend=trial(OK, AFTER)), ["left-open"])
        self.assertEqual(found(RAISES, AFTER, resend=trial(is_open, AFTER)), ["left-open"])

    def test_a_repeat_that_hangs_or_shows_nothing_is_no_pass(self):
        hangs = trial(Outcome(Ending.TIMED_OUT), BEFORE)
        self.assertIn(
            "in the repeat, the call timed out", reasons(judged(swept(RAISES, BEFORE, resend=hangs)))
        )
        blind = trial(OK, TWICE)._replace(left_out={T})
        self.assertIn("can't be judged", reasons(judged(swept(RAISES, AFTER, resend=blind))))

    def test_a_repeat_that_never_claims_success_is_noted(self):
        notes = [judged(swept(RAISES, AFTER, resend=trial(again, AFTER))).notes for again in (OK, RAISES)]
        self.assertEqual(notes[0], [])
        self.assertRegex(notes[1][0], "a repeat never claims success.* raises Error")
