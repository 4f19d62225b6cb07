"""Watch's report, on values alone: what fails the run, what is only counted, and what is one finding."""

import unittest

from effectgate.judge.known import count_only
from effectgate.model.errors import Cause, because
from effectgate.model.policy import Policy
from effectgate.model.state import Part, PartKind
from effectgate.watch.session import POLICY
from effectgate.watch.summary import report_on
from tests.values import (
    AFTER,
    BEFORE,
    BETWEEN,
    NO,
    OK,
    RAISES,
    WRITE,
    history,
    judged,
    state,
    words,
)
from tests.watch.values import CALL, CASE, blamed, commit, swept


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


class CountedTest(unittest.TestCase):
    def counted(self, *attempts, **clean):
        judgement = count_only(judged(history(*attempts, case=CASE, **clean), POLICY), POLICY)
        return words(judgement), len(judgement.doubts), sorted(judgement.counted)

    def test_torn_lost_and_corrupt_fail(self):
        attempts = (RAISES, BETWEEN), (OK, BEFORE), (RAISES, AFTER._replace(damage=("broken",)))
        self.assertEqual(self.counted(*attempts), (["torn", "lost", "corrupt"], 0, []))

    def test_other_verdicts_and_unclear_replies_are_only_counted(self):
        attempts = (RAISES, AFTER), (RAISES._replace(left_open=True), BEFORE), (NO, BEFORE)
        self.assertEqual(self.counted(*attempts), ([], 0, ["applied", "left-open", "unclear"]))

    def test_a_new_table_is_a_first_use_only_with_if_not_exists_and_no_claim_of_success(self):
        made = state(1, part=Part(None, "sqlite_master", PartKind.SCHEMA))

        def counted(sql, outcome):
            create = WRITE._replace(sql=sql, writes=frozenset(["sqlite_master", "t"]))
            return self.counted((outcome, made), clean=OK._replace(statements=(create,)))

        self.assertEqual(counted("CREATE TABLE IF NOT EXISTS t", RAISES), ([], 0, ["first-use"]))
        self.assertEqual(counted("CREATE TABLE IF NOT EXISTS t", OK), (["torn"], 0, []))
        self.assertEqual(counted("CREATE TABLE t", RAISES), (["torn"], 0, []))

    def test_a_suites_policy_only_counts_nothing(self):
        judgement = judged(history((RAISES, BETWEEN), (RAISES, AFTER), (NO, BEFORE)))
        judgement = judgement._replace(findings=[f._replace(is_first_use=True) for f in judgement.findings])
        self.assertEqual((words(judgement), len(judgement.doubts)), (["torn", "applied"], 1))
        self.assertEqual(count_only(judgement, Policy()), judgement)

    def test_each_call_is_counted_once(self):
        repeat, stopped = CALL._replace(pattern="one"), CALL.with_doubt(because(Cause.GUARD, "guard"))
        counts = report_on([swept("one"), repeat, repeat, CALL, stopped], POLICY).calls
        self.assertEqual(counts[:5], (5, 1, 2, 1, 10))
