"""Watch, on values alone, and on a platform that lacks it. The sweeps run it on real tests."""

import sys
import unittest

from effectgate.model.case import Case, Expected, Origin
from effectgate.model.finding import Result
from effectgate.model.outcome import CallSummary
from effectgate.model.statement import Place
from effectgate.report.advice import causes_in
from effectgate.watch.calls import WatchedCall, after_the_first_run, after_the_real_call, pattern_of
from effectgate.watch.session import POLICY
from effectgate.watch.summary import report_on
from tests.support import KIT, ProjectTest
from tests.values import AFTER, BETWEEN, KILLED, OK, WRITE, history, judged, returns, state, trial
from tests.watching import can_watch

CASE = Case("test act", Expected.EITHER, Origin("act", "test"))
CALL = WatchedCall(CASE)
WROTE = CallSummary("HTTP 200", frozenset("t"))


def commit(*lines):
    return WRITE._replace(place=Place(lines))


def swept(name, *torn_trials):
    """Each trial is given as the commits that it made."""
    case = CASE._replace(id=name)
    made = history(*((KILLED._replace(statements=commits), BETWEEN) for commits in torn_trials), case=case)
    result = Result(case, made.clean, judged(made, POLICY)._replace(trials=9))
    return CALL._replace(case=case, tried=WROTE, pattern=name, result=result)


def blamed(*calls):
    findings = [f for result in report_on(calls, POLICY).results for f in result.judgement.findings]
    return [(f.evidence.committed[0].place.shown(9), list(f.also)) for f in findings]


class FindingsTest(unittest.TestCase):
    def test_one_line_that_two_callers_reach_is_two_findings(self):
        first, second = commit("db:1", "a:1"), commit("db:1", "a:2")
        found = blamed(swept("one", (first,), (first, second), (first, second)))
        self.assertEqual(found, [("db:1 < a:1", []), ("db:1 < a:2", [])])

    def test_the_last_of_many_commits_is_blamed(self):
        commits = tuple(commit(f"a:{n}") for n in range(9))
        self.assertEqual(blamed(swept("one", commits)), [("a:8", [])])

    def test_a_stack_is_reported_once_and_its_other_calls_are_no_pass(self):
        calls = swept("one", (commit("a:1"),)), swept("two", (commit("a:1"),))
        self.assertEqual(blamed(*calls), [("a:1", ["two"])])
        report = report_on(calls, POLICY)
        self.assertEqual(([result.case.id for result in report.results], report.calls.swept), (["one"], 2))


class VisitsTest(unittest.TestCase):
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
        visit = swept("one", (commit("a:1"),))
        self.assertEqual(len(blamed(after_the_real_call(visit, WROTE, ()))), 1)
        for real in (WROTE._replace(ending="HTTP 302"), WROTE._replace(tables=frozenset("tu"))):
            after = after_the_real_call(visit, real, ())
            self.assertEqual((blamed(after), causes_in(report_on([after], POLICY))), ([], {"differs": 1}))

    def test_a_trial_may_write_more_as_in_on_commit(self):
        visit = after_the_first_run(CALL, OK._replace(summary=WROTE._replace(tables=frozenset("tu"))), 0)
        self.assertIsNone(after_the_real_call(visit, WROTE, ()).result)


class CommandTest(ProjectTest):
    def watch(self):
        flags = "--function", "shop:place_order_in_two_steps", "--", sys.executable, "test_orders.py"
        return self.python(
            "-B", "-m", "effectgate", "watch", *flags, cwd=KIT / "examples/shop", PYTHONPATH=str(KIT)
        )

    @can_watch
    def test_the_example_is_torn(self):
        done = self.watch()
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertRegex(done.stdout, r"in_two_steps: torn, .*\n  committed .* shop.py:17\n")

    @unittest.skipIf(sys.platform == "linux" and sys.version_info >= (3, 11), "watch works here")
    def test_elsewhere_it_says_what_it_needs(self):
        self.assert_refused(self.watch(), "needs Linux, and Python 3.11 or later")
