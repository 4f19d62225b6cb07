"""What fails a watched run and what is excused, on values alone."""

import unittest
from enum import Enum

from effectgate.judge.clean import judge_effects
from effectgate.judge.escapes import Work
from effectgate.judge.replies import is_accepted
from effectgate.model.outcome import CallSummary
from effectgate.model.state import SCHEMA_TABLE, Part, PartKind, Table
from effectgate.model.statement import Place
from effectgate.model.trial import Start
from effectgate.watch.calls import POLICY, bookkeeping_in
from tests.values import (
    AFTER,
    BEFORE,
    BETWEEN,
    NO,
    OK,
    RAISES,
    WRITE,
    T,
    history,
    judged,
    returns,
    state,
    trial,
    words,
)
from tests.watch.values import CASE, http

SCHEMA = Part(None, SCHEMA_TABLE, PartKind.SCHEMA)
NEW_TABLE = state(("table", "t", "CREATE"), part=SCHEMA)
CHANGE = WRITE._replace(writes=frozenset("t"), has_changed_rows=True)


class RejectionsTest(unittest.TestCase):
    def test_these_are_rejections(self):
        replies = [False, {"ok": False}, {"success": False}, {"status": "REJECTED"}, {"error": "no"}]
        replies += [(False, "no funds"), {"status": Enum("Status", "OK FAILED").FAILED}]
        redirects = [{"location": "/in?to=a&error=denied"}, {"messages": ["no"], "error_messages": ["no"]}]
        outcomes = [RAISES, *map(returns, replies), *(http(302, **each) for each in redirects), http(400)]
        outcomes += [http(200, json={"status": "error"}), http(200, form_errors=["age"])]
        self.assertEqual(list(filter(is_accepted, outcomes)), [])

    def test_these_are_not(self):
        replies = [None, 0, "error", {"error": None}, {"status": "pending"}, {"ok": None}, (False, 7)]
        redirects = [
            {"location": "/?no_error=1&error="},
            {"messages": ["saved", "no"], "error_messages": ["no"]},
        ]
        outcomes = [*map(returns, replies), *(http(302, **each) for each in redirects)]
        outcomes += [http(200, json={"errors": ["red"]}), http(302, form_errors=["age"])]
        self.assertEqual([outcome for outcome in outcomes if not is_accepted(outcome)], [])


class CleanRunTest(unittest.TestCase):
    def judged(self, outcome, left, *statements):
        case = CASE._replace(was_accepted=is_accepted(outcome))
        clean = trial(outcome._replace(statements=statements), left)
        judgement = judge_effects(
            case, clean, POLICY._replace(ignore=["log"]), Start("", "", True, {}, {}), Work()
        )
        return [*words(judgement), *sorted(judgement.counted)]

    def test_a_rejection_may_keep_only_new_and_empty_tables(self):
        seeded = NEW_TABLE._replace(changes={**NEW_TABLE.changes, **AFTER.changes})
        answers = [self.judged(http(400), left) for left in (BEFORE, AFTER, NEW_TABLE, seeded)]
        self.assertEqual(answers, [[], ["wrong-state"], ["first-use"], ["wrong-state"]])

    def test_a_success_that_never_commits_its_rows_is_lost(self):
        pending, commit = CHANGE._replace(commits=frozenset()), WRITE._replace(number=2, writes=frozenset())
        self.assertEqual(self.judged(OK, BEFORE, pending), ["lost"])
        self.assertEqual(self.judged(OK, AFTER, CHANGE, pending._replace(number=2)), ["lost"])
        for outcome, statements in (
            (OK, [pending, commit]),  # it wrote the values that were there
            (OK, [pending._replace(has_changed_rows=False)]),
            (OK, [pending, pending._replace(error="IntegrityError")]),
            (OK, [pending._replace(writes=frozenset(["log"]))]),
            (http(400), [pending]),
        ):
            self.assertEqual(self.judged(outcome, BEFORE, *statements), [])


class SweepTest(unittest.TestCase):
    def judged(self, *attempts, repeat=None, **clean):
        made = history(*attempts, case=CASE, **clean)
        made = made._replace(
            attempts=tuple(a._replace(repeat=repeat and trial(*repeat)) for a in made.attempts)
        )
        judgement = judged(made, POLICY)
        return words(judgement), [doubt.word for doubt in judgement.doubts], sorted(judgement.counted)

    def test_torn_lost_and_corrupt_fail(self):
        attempts = (RAISES, BETWEEN), (OK, BEFORE), (RAISES, AFTER._replace(damage=("broken",)))
        self.assertEqual(self.judged(*attempts), (["torn", "lost", "corrupt"], [], []))

    def test_applied_fails_only_beside_the_codes_own_rejection(self):
        for own in (returns(False), http(409)):
            self.assertEqual(self.judged((own, AFTER)), (["applied"], [], []))
        for crash in (RAISES, http(503), http(400)._replace(raised=RAISES.raised)):
            self.assertEqual(self.judged((crash, AFTER)), ([], [], ["applied"]))

    def test_left_open_fails_if_a_function_returns_with_writes_pending_and_no_commit_failed(self):
        def left_open(outcome, failed="INSERT", is_pending=True):
            summary = CallSummary("", frozenset(), is_unfinished=is_pending)
            statements = (WRITE._replace(sql=failed, error="locked"),)
            return self.judged(
                (outcome._replace(left_open=True, statements=statements, summary=summary), BEFORE)
            )

        refusal = returns(False)
        self.assertEqual(left_open(refusal), (["left-open"], [], []))
        others = (
            left_open(RAISES),
            left_open(http(400)),
            left_open(refusal, "COMMIT"),
            left_open(refusal, "", False),
        )
        self.assertEqual(others, (([], [], ["left-open"]),) * 4)

    def test_an_unclear_reply_is_inconclusive_only_where_it_decides(self):
        self.assertEqual(self.judged((NO, BEFORE)), ([], ["unclear"], []))
        self.assertEqual(self.judged((NO, BETWEEN)), (["torn"], [], []))

    def test_new_tables_are_a_first_use_only_if_the_repeat_ends_as_the_clean_run_does(self):
        whole = NEW_TABLE._replace(changes={**NEW_TABLE.changes, **AFTER.changes})
        other = state(("table", "draft", "CREATE"), part=SCHEMA)
        clean = {
            "clean": OK._replace(statements=(WRITE._replace(writes=frozenset([SCHEMA_TABLE])),)),
            "after": whole,
        }
        self.assertEqual(
            self.judged((RAISES, NEW_TABLE), repeat=(OK, whole), **clean), ([], [], ["first-use"])
        )
        for attempt, repeat in (
            ((RAISES, NEW_TABLE), (OK, NEW_TABLE)),  # it is never seeded
            ((RAISES, NEW_TABLE), (RAISES, whole)),
            ((RAISES, other), (OK, whole)),
            ((OK, NEW_TABLE), (OK, whole)),  # the caller hears of success, and does not repeat
        ):
            self.assertEqual(self.judged(attempt, repeat=repeat, **clean), (["torn"], [], []))


class BookkeepingTest(unittest.TestCase):
    def request(self, outcome, row=(1, 5, "ann"), line="app.py:1"):
        left = state(row, removed=[(1, 4, "ann")], table=Table(("id", "hits", "name"), (0,)))
        return trial(outcome._replace(statements=(CHANGE._replace(place=Place((line,))),)), left)

    def test_the_read_must_be_answered_and_not_rejected(self):
        reads = http(200), http(405), http(404), http(302, location="/?error=no"), RAISES
        found = [bookkeeping_in(self.request(http(400)), self.request(read)) for read in reads]
        self.assertEqual(found, [[T], [T], [], [], []])

    def test_another_line_or_another_column_is_no_bookkeeping(self):
        for rejected in (self.request(http(400), line="app.py:2"), self.request(http(400), (1, 5, "bob"))):
            self.assertEqual(bookkeeping_in(rejected, self.request(http(200))), [])

    def test_nor_is_all_the_work_of_an_accepted_request(self):
        self.assertEqual(bookkeeping_in(self.request(http(201)), self.request(http(200))), [])
