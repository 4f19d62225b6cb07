"""Judging a race, on values alone."""

import unittest

from effectgate.model.errors import Cause, because
from effectgate.model.history import Play
from effectgate.model.trial import Schedule
from tests.values import (
    AFTER,
    BEFORE,
    KILLED,
    OK,
    POSITIVE,
    RAISES,
    WRITE,
    history,
    judged_race,
    reasons,
    returns,
    state,
    words,
)


class RaceTest(unittest.TestCase):
    BOTH = state(1, 1)
    SERIAL = Play(Schedule(0), (0, 1), (OK, OK), BOTH)
    LOCKED = RAISES._replace(statements=(WRITE._replace(under_fault=True),))

    def judge(self, outcomes, left, serial=(SERIAL,), **more):
        return judged_race(outcomes, left, serial, **more)

    def test_the_state_must_hold_the_work_of_just_those_that_succeeded(self):
        def row(*outcomes):
            return [words(self.judge(outcomes, left)) for left in (BEFORE, AFTER, self.BOTH)]

        self.assertEqual(row(OK, OK), [["race"], ["race"], []])
        self.assertEqual(row(RAISES, OK), [["race"], [], ["race"]])
        self.assertEqual(row(RAISES, RAISES), [[], ["race"], ["race"]])

    def test_a_ticket_must_be_the_one_of_the_matching_order(self):
        first, second = returns({"ticket": 1}), returns({"ticket": 2})
        standard = {
            "serial": (self.SERIAL._replace(outcomes=(first, second)),),
            "alone": (history(clean=first),) * 2,
        }
        plays = [((second, first), self.BOTH), ((first, first), self.BOTH), ((first, second), AFTER)]
        self.assertEqual([words(self.judge(*play, **standard)) for play in plays], [[], ["race"], ["race"]])

    def test_a_read_that_met_no_lock_must_give_a_serial_reply(self):
        hundred, ninety = (returns({"ok": True, "total": total}) for total in (100, 90))
        read = history(case=POSITIVE._replace(id="read"), clean=hundred, after=BEFORE)
        serial = tuple(Play(Schedule(first), (0, 1), (hundred, OK), AFTER) for first in (0, 1))
        found = [
            words(self.judge((reply, OK), AFTER, serial, alone=(read, history())))
            for reply in (hundred, ninety, RAISES, self.LOCKED)
        ]
        self.assertEqual(found, [[], ["race"], ["race"], []])

    def test_an_unclear_loser_is_no_pass(self):
        judgement = self.judge((OK, returns("conflict")), AFTER)
        self.assertEqual(words(judgement), [])
        self.assertIn('unclear whether "conflict"', reasons(judgement))

    def test_a_known_finding_excuses_only_a_caller_that_met_a_lock_and_claims_the_same(self):
        plays = [(self.LOCKED, [False]), (self.LOCKED, [True]), (RAISES, [False])]
        found = [words(self.judge((OK, loser), self.BOTH, excused=claims)) for loser, claims in plays]
        self.assertEqual(found, [[], ["race"], ["race"]])

    def test_a_caller_may_not_leave_a_transaction_open(self):
        self.assertEqual(words(self.judge((OK, RAISES._replace(left_open=True)), AFTER)), ["left-open"])

    def test_damage_is_a_race_though_the_rows_are_right(self):
        self.assertEqual(words(self.judge((OK, OK), self.BOTH._replace(damage=("bad page",)))), ["race"])

    def test_a_schedule_that_could_not_be_finished_is_no_pass(self):
        judgement = self.judge((KILLED, KILLED), BEFORE, trouble=because(Cause.DIED, 3))
        self.assertEqual(
            (words(judgement), reasons(judgement)),
            ([], "with yes: the process ended with status 3 and no reply; let it raise an exception instead"),
        )

    def test_serial_runs_that_differ_are_no_standard(self):
        judgement = self.judge((OK, OK), AFTER, serial=(self.SERIAL, self.SERIAL._replace(state=state(1, 2))))
        self.assertEqual((words(judgement), reasons(judgement)[:27]), ([], "with yes: clean runs differ"))

    def test_a_search_that_was_cut_short_still_reports_what_it_found(self):
        self.assertEqual(words(self.judge((OK, OK), AFTER, stopped_at=9)), ["race"])
        self.assertIn("stopped at 9 schedules", reasons(self.judge((OK, OK), self.BOTH, stopped_at=9)))
