"""Watch's report, on values alone: what is one finding, and what the known entries accept."""

import unittest

from effectgate.model.errors import Cause, because
from effectgate.model.policy import Known
from effectgate.model.state import Part
from effectgate.model.verdicts import Gate, Status, Verdict
from effectgate.watch.calls import POLICY
from effectgate.watch.summary import report_on
from tests.values import BETWEEN, state
from tests.watch.values import CALL, CASE, blamed, commit, swept

ACCEPTING = POLICY._replace(accepts_all=True)
TEAR = (commit("a:1"),)
STOPPED = CALL.with_doubt(because(Cause.GUARD, "guard"))


class FindingsTest(unittest.TestCase):
    def test_one_line_that_two_callers_reach_is_two_findings(self):
        first, second = commit("db:1", "a:1"), commit("db:1", "a:2")
        found = blamed(swept("one", (first,), (first, second), (first, second)))
        self.assertEqual(found, [("db:1 < a:1", []), ("db:1 < a:2", [])])

    def test_the_last_of_many_commits_is_blamed(self):
        commits = tuple(commit(f"a:{n}") for n in range(9))
        self.assertEqual(blamed(swept("one", commits)), [("a:8", [])])

    def test_a_stack_is_reported_once_for_each_endpoint_and_its_other_calls_are_no_pass(self):
        calls = swept("one", TEAR), swept("two", TEAR), swept("three", TEAR, endpoint="PUT /act")
        self.assertEqual(blamed(*calls), [("a:1", ["two"]), ("a:1", [])])
        report = report_on(calls, POLICY)
        self.assertEqual(([r.case.id for r in report.results], report.calls.swept), (["one", "three"], 3))

    def test_each_call_is_counted_once(self):
        repeat = CALL._replace(pattern="one")
        counts = report_on([swept("one"), repeat, repeat, CALL, STOPPED], POLICY).calls
        self.assertEqual(counts[:5], (5, 1, 2, 1, 10))


class KnownTest(unittest.TestCase):
    def entries(self, *calls, known=()):
        return report_on(calls, ACCEPTING._replace(known=known)).known

    def status(self, *trials, recorded=BETWEEN, **more):
        known = self.entries(swept("one", TEAR, policy=ACCEPTING, left=recorded))
        return swept("other", *trials, policy=POLICY._replace(known=known), **more).result.status

    def test_an_entry_survives_moved_lines_other_values_and_another_test(self):
        self.assertIs(self.status((commit("a:9"),), left=state(7)), Status.PASSED)

    def test_it_accepts_no_wider_tear_and_none_elsewhere(self):
        wider = BETWEEN._replace(changes={**BETWEEN.changes, **state(1, part=Part(None, "u")).changes})
        self.assertIs(self.status(TEAR, left=wider), Status.FAILED)
        self.assertIs(self.status(TEAR, endpoint="PUT /act"), Status.FAILED)
        self.assertIs(self.status((commit("a:1", function="app.py:other"),)), Status.FAILED)

    def test_it_survives_a_temporary_file_and_a_table_with_a_random_name(self):
        one, other = (state(2, part=Part(f"tmp{n}.db~{n}", f"t_new_{n}")) for n in ("0a1b2c3d", "ffffffff"))
        self.assertIs(self.status(TEAR, recorded=one, left=other), Status.PASSED)

    def test_an_inconclusive_call_is_accepted_by_its_endpoint_and_cause(self):
        policy = POLICY._replace(known=self.entries(STOPPED))
        calls = STOPPED, CALL.with_doubt(because(Cause.LOST_THREAD)), STOPPED.from_origin(endpoint="PUT /act")
        statuses = [result.status for result in report_on(calls, policy).results]
        self.assertEqual(statuses, [Status.PASSED, Status.INCONCLUSIVE, Status.INCONCLUSIVE])

    def test_accepting_again_keeps_the_reason(self):
        known = [
            entry._replace(reason="meant") for entry in self.entries(swept("one", TEAR, policy=ACCEPTING))
        ]
        again = swept("one", TEAR, policy=ACCEPTING._replace(known=known))
        self.assertEqual(
            ([entry.reason for entry in known], self.entries(again, known=known)), (["meant"], known)
        )

    def test_an_entry_is_dropped_only_if_this_run_would_have_matched_it(self):
        tear = Known(CASE.known_as, Verdict.TORN, "old")
        kept = Known(CASE.known_as, Verdict.WRONG_STATE, "old", Gate.EFFECTS)
        rejection = CALL._replace(case=CASE._replace(was_accepted=False))
        for calls, left in (
            ([swept("one", endpoint="PUT /act"), CALL], {tear, kept}),
            ([swept("one")], {kept}),
            ([rejection], {tear}),
            ([swept("one"), rejection, STOPPED], {tear, kept}),
        ):
            self.assertEqual(set(self.entries(*calls, known=[tear, kept])) & {tear, kept}, left)

    def test_an_entry_that_matched_nothing_is_only_a_note(self):
        report = report_on([swept("one")], POLICY._replace(known=[Known(CASE.known_as, Verdict.TORN, "old")]))
        self.assertEqual(report.cases_that(Status.PASSED), 1)
        self.assertEqual(
            report.notes, ['a known "torn" entry of POST /act matched nothing; --accept drops it']
        )
