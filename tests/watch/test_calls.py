"""Which watched calls get a sweep, and whether their trials stand for the real call, on values alone."""

import unittest

from effectgate.model.errors import Cause, because
from effectgate.model.finding import Judgement, Result
from effectgate.model.outcome import Ending, Outcome, Reading
from effectgate.model.state import Table
from effectgate.model.verdicts import Gate
from effectgate.report.advice import causes_in
from effectgate.watch.calls import (
    POLICY,
    after_the_first_run,
    after_the_real_call,
    doubt_before_the_sweep,
    pattern_of,
)
from effectgate.watch.summary import report_on
from tests.values import (
    AFTER,
    OK,
    RAISES,
    WRITE,
    returns,
    state,
    trial,
)
from tests.watch.values import CALL, CASE, WROTE, blamed, commit, swept


class CallsTest(unittest.TestCase):
    def pattern(self, *statements, left=AFTER, ignore=()):
        return pattern_of(trial(returns("ok")._replace(statements=statements), left), ignore)

    def test_values_do_not_tell_calls_apart_and_boundaries_do(self):
        self.assertEqual(self.pattern(WRITE), self.pattern(WRITE._replace(sql="INSERT 2"), left=state(7)))
        self.assertNotEqual(self.pattern(WRITE), self.pattern(WRITE._replace(in_transaction=True)))

    def test_a_write_that_failed_or_is_ignored_is_none(self):
        unchanged = AFTER._replace(changes={})
        self.assertIsNone(self.pattern(WRITE._replace(error="IntegrityError"), left=unchanged))
        self.assertIsNone(self.pattern(WRITE, left=unchanged, ignore="tu"))
        self.assertIsNotNone(self.pattern(WRITE, left=unchanged))

    def test_findings_go_if_the_real_call_ends_otherwise(self):
        call = swept("one", (commit("a:1"),))
        self.assertEqual(len(blamed(after_the_real_call(call, WROTE, ()))), 1)
        for real in (WROTE._replace(ending="HTTP 302"), WROTE._replace(tables=frozenset("tu"))):
            after = after_the_real_call(call, real, ())
            self.assertEqual((blamed(after), causes_in(report_on([after], POLICY))), ([], {"differs": 1}))

    def test_a_trial_may_write_more_as_in_on_commit(self):
        call = after_the_first_run(CALL, OK._replace(summary=WROTE._replace(tables=frozenset("tu"))), 0)
        self.assertIsNone(after_the_real_call(call, WROTE, ()).result)

    def test_a_success_and_a_rejection_do_not_share_a_sweep(self):
        endings = OK, RAISES._replace(statements=OK.statements), OK._replace(reading=Reading("no", False))
        success, *rejections = (pattern_of(trial(outcome, AFTER), ()) for outcome in endings)
        self.assertNotIn(success, rejections)

    def test_nor_do_calls_that_differ_in_a_column_a_status_or_an_endpoint(self):
        def pattern(row=(1, 0), **summary):
            left = state(row, removed=[(0, 0)], table=Table(("plan", "seats")))
            return pattern_of(trial(OK._replace(summary=WROTE._replace(**summary)), left), ())

        self.assertEqual(pattern(), pattern((2, 0)))
        self.assertNotIn(pattern(), [pattern((1, 1)), pattern(ending="HTTP 302"), pattern(endpoint="PUT /a")])

    def test_the_real_call_may_raise_what_a_trials_server_answered(self):
        call = CALL._replace(tried=WROTE._replace(ending="HTTP 500", exception="KeyError"))
        raised = [WROTE._replace(ending="", exception=name) for name in ("KeyError", "OSError")]
        self.assertEqual(
            [after_the_real_call(call, real, ()).result is None for real in raised], [True, False]
        )

    def test_a_reply_that_raises_only_as_a_trial_reads_it_is_not_the_real_one(self):
        call = after_the_first_run(CALL, RAISES._replace(summary=WROTE), 0)
        self.assertEqual(causes_in(report_on([after_the_real_call(call, WROTE, ())], POLICY)), {"differs": 1})

    def test_a_call_that_uses_a_database_server_is_no_pass_though_it_wrote_nothing_here(self):
        read = WROTE._replace(tables=frozenset())
        tried = read, read._replace(used_a_socket=True), read._replace(ending="HTTP 500"), None
        real = read._replace(server_driver="psycopg")
        after = [after_the_real_call(CALL._replace(tried=each), real, ()) for each in tried]
        self.assertEqual((after[0].result, causes_in(report_on(after, POLICY))), (None, {"driver": 3}))

    def test_a_loop_counts_as_one_round_or_as_many(self):
        once, twice, often = (self.pattern(*[WRITE] * times) for times in (1, 2, 9))
        self.assertEqual((once == twice, twice == often), (False, True))

    def test_a_first_trial_that_cannot_be_swept_says_why(self):
        timed_out, unfinished = (
            Outcome(Ending.TIMED_OUT),
            OK._replace(summary=WROTE._replace(is_unfinished=True)),
        )
        for first, threads, word in (
            (timed_out, 1, "thread"),
            (timed_out, 0, "differs"),
            (unfinished, 0, "fixture"),
        ):
            report = report_on([after_the_first_run(CALL, first, threads)], POLICY)
            self.assertEqual(causes_in(report), {word: 1})

    def test_a_call_that_could_not_be_tried_matters_only_if_the_real_one_wrote(self):
        stopped = CALL.with_doubt(because(Cause.GUARD, "guard"))
        self.assertIsNotNone(after_the_real_call(stopped, WROTE, ()).result)
        self.assertIsNone(after_the_real_call(stopped, WROTE, ("t",)).result)

    def test_the_clean_run_must_end_as_the_first_trial_did(self):
        result = Result(CASE, trial(OK, AFTER), Judgement(Gate.RESPONSE))
        self.assertIsNone(doubt_before_the_sweep(OK, result))
        self.assertIs(doubt_before_the_sweep(RAISES, result).cause, Cause.ENDINGS_VARY)
