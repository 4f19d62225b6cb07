"""Judging, on values alone."""

import unittest

import support  # noqa: F401

from effectgate.judging import faults, races
from effectgate.judging.blame import commits_to_blame
from effectgate.judging.claims import Claims, learn
from effectgate.judging.clean import judge_effects, judge_response
from effectgate.judging.findings import Finding, Judgement, Result
from effectgate.judging.history import Attempt, History, Pair, Play, RaceHistory
from effectgate.judging.known import accept_known
from effectgate.judging.replies import contains, is_like
from effectgate.state.values import UNCHANGED, Change, Listing, Part, PartKind, State, Table, row_of
from effectgate.suite.values import ANY_REPLY, Case, Known, Suite
from effectgate.trials.names import Clean, Schedule
from effectgate.trials.values import Start, Trial
from effectgate.verdicts import Gate, Status, Verdict
from effectgate.worker.faults import KINDS, Fault
from effectgate.worker.messages import Ending, Outcome, Raised
from effectgate.worker.statements import Statement

T, TABLE = Part(None, "t"), Table(("x",), ordinary=True)
WRITE = Statement(1, "INSERT", ("app.py:1",), writes=frozenset("t"), commits=frozenset("t"))
POSITIVE = Case("yes", True, {}, {}, ANY_REPLY, None, None)
NEGATIVE = POSITIVE._replace(id="no", positive=False)
SUITE = Suite("suite.json", None, None, {}, None, (), (), (), (POSITIVE,))
START = Start("", "", True, {T: TABLE}, {})


def state(*values, part=T):
    added = Listing(len(values), tuple(row_of([value]) for value in values))
    return State({part: Change(TABLE, Listing(0, ()), added, hash(repr(values)))}, {})


def returns(reply, **more):
    return Outcome(Ending.RETURNED, reply, statements=(WRITE,), statement_count=1, fault_fired=True, **more)


BEFORE, AFTER, BETWEEN = UNCHANGED, state(1), state(2)
OK, NO = returns("ok"), returns("no")
RAISES = Outcome(Ending.RAISED, raised=Raised(("Error",), "", None), fault_fired=True)
KILLED = Outcome(Ending.KILLED, fault_fired=True)
CLAIMS = Claims(None, {"yes": ["ok"]})


def trial(outcome, left):
    return Trial(outcome, left, {})


def history(*attempts, case=POSITIVE, clean=OK, after=AFTER):
    made = tuple(Attempt(Fault(KINDS[0], WRITE), trial(*attempt), hit=1) for attempt in attempts)
    return History(case, trial(clean, after), case.positive, (trial(clean, after),), made)


def words(judgement):
    return [str(finding.verdict) for finding in judgement.findings]


def reasons(judgement):
    return " ".join(doubt.reason for doubt in judgement.doubts)


class CleanRunTest(unittest.TestCase):
    def test_success_tells_true_from_1_and_1_from_1_point_0(self):
        suite = SUITE._replace(success={"ok": True, "body": {"count": 1}})
        replies = [
            {"ok": ok, "body": {"count": count, "more": 0}} for ok, count in ((True, 1), (1, 1), (True, 1.0))
        ]
        found = [
            words(judge_effects(POSITIVE, trial(returns(reply), AFTER), suite, START)) for reply in replies
        ]
        self.assertEqual(found, [[], ["applied"], ["applied"]])
        self.assertFalse(contains({"ok": 0}, {"ok": False}))

    def test_a_literal_row_has_a_type(self):
        case = POSITIVE._replace(state={"t": (row_of([1]),)})
        for value, expected in ((1, []), (1.0, ["wrong-state"]), ("1", ["wrong-state"])):
            run = Trial(OK, state(value), {"t": Listing(1, (row_of([value]),))})
            self.assertEqual(words(judge_effects(case, run, SUITE, START)), expected)

    def test_a_table_is_not_taken_for_the_index_that_is_spelled_like_it(self):
        case, found = POSITIVE._replace(state={"t": ()}), {"t": Listing(0, ())}
        index, lookalike = Part(None, "t", PartKind.SEARCH_INDEX), Part(None, "t (index)")
        runs = [Trial(OK, state(1, part=part), found) for part in (index, lookalike)]
        self.assertEqual(
            [words(judge_effects(case, run, SUITE, START)) for run in runs], [[], ["wrong-state"]]
        )

    def test_a_timeout_is_a_doubt_and_no_finding(self):
        judgement = judge_response(
            POSITIVE, trial(Outcome(Ending.TIMED_OUT, timeout=2), BEFORE), SUITE, START
        )
        self.assertEqual((words(judgement), reasons(judgement)[:28]), ([], "the call timed out after 2 s"))


class SweepTest(unittest.TestCase):
    def verdicts(self, outcome, after=AFTER, **case):
        """For the three states: before, after and between."""
        histories = [history((outcome, left), after=after, **case) for left in (BEFORE, after, BETWEEN)]
        return [words(faults.judge(each, CLAIMS, SUITE)) for each in histories]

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
        self.assertEqual(self.verdicts(OK, case=NEGATIVE, clean=OK)[0], [])

    def test_trials_that_leave_the_same_state_are_one_finding(self):
        swept = history((RAISES, BETWEEN), (RAISES, state(3)), (KILLED, BETWEEN), (RAISES, BEFORE))
        self.assertEqual([f.tally.trials for f in faults.judge(swept, CLAIMS, SUITE).findings], [2, 1])

    def test_only_twenty_findings_of_a_verdict_are_listed(self):
        judgement = faults.judge(history(*((RAISES, state(n)) for n in range(2, 30))), CLAIMS, SUITE)
        self.assertEqual(words(judgement), ["torn"] * 20)
        self.assertEqual(set(judgement.notes), {"only the first 20 torn findings of yes are listed"})

    def test_a_fault_that_did_not_fire_is_no_pass(self):
        judgement = faults.judge(history((OK._replace(fault_fired=False), AFTER)), CLAIMS, SUITE)
        self.assertIn("another path", reasons(judgement))

    def test_a_process_that_died_or_hung_is_no_pass(self):
        for ending, why in ((Ending.DIED, "no reply"), (Ending.TIMED_OUT, "timed out")):
            self.assertIn(why, reasons(faults.judge(history((Outcome(ending), BEFORE)), CLAIMS, SUITE)))

    def test_a_last_clean_run_that_differs_takes_the_finding_back(self):
        swept = history((RAISES, BETWEEN))
        judgement = faults.judge(swept._replace(repeats=(*swept.repeats, trial(OK, BETWEEN))), CLAIMS, SUITE)
        self.assertEqual((words(judgement), reasons(judgement)[:24]), ([], "clean runs differ in t.x"))

    def test_a_reply_that_was_a_rejection_stays_one(self):
        claims = learn([history((returns(503), BEFORE), clean=returns(1))], SUITE)
        later = claims.with_next_number("yes", returns(2))
        self.assertEqual([later.succeeded(returns(n)) for n in (1, 2, 3, 503)], [True, True, True, False])
        self.assertFalse(claims.succeeded(returns(2)))


class BlameTest(unittest.TestCase):
    OTHER = WRITE._replace(number=2, commits=frozenset(["other"]))

    def test_the_commit_of_the_changed_table_is_blamed(self):
        self.assertEqual(commits_to_blame([self.OTHER, WRITE], AFTER), [WRITE])
        self.assertEqual(commits_to_blame([self.OTHER, WRITE], state(1, part=Part("b.db", "t"))), [WRITE])

    def test_every_commit_is_blamed_when_no_table_matches(self):
        self.assertEqual(commits_to_blame([Statement(1, "SELECT"), self.OTHER], AFTER), [self.OTHER])

    def test_none_is_blamed_when_nothing_changed(self):
        self.assertEqual(commits_to_blame([WRITE], BEFORE), [])


class RaceTest(unittest.TestCase):
    BOTH = state(1, 1)
    PAIR = Pair((POSITIVE, POSITIVE), (trial(OK, AFTER),) * 2)
    SERIAL = Play(Schedule(0), (0, 1), (OK, OK), BOTH)

    def judge(self, outcomes, left, serial=(SERIAL,), **more):
        play = Play(Schedule(0, (1,)), (0, 1), outcomes, left)
        return races.judge(RaceHistory(self.PAIR, serial, (play,), **more), CLAIMS, SUITE)

    def test_the_state_must_hold_the_work_of_just_those_that_succeeded(self):
        def row(*outcomes):
            return [words(self.judge(outcomes, left)) for left in (BEFORE, AFTER, self.BOTH)]

        self.assertEqual(row(OK, OK), [["race"], ["race"], []])
        self.assertEqual(row(RAISES, OK), [["race"], [], ["race"]])
        self.assertEqual(row(RAISES, RAISES), [[], ["race"], ["race"]])

    def test_a_ticket_must_be_the_one_of_the_matching_order(self):
        first, second = returns({"ticket": 1}), returns({"ticket": 2})
        pair = self.PAIR._replace(alone=(trial(first, AFTER),) * 2)
        serial, claims = (
            (self.SERIAL._replace(outcomes=(first, second)),),
            Claims(None, {"yes": [first.reply]}),
        )
        plays = [Play(Schedule(0, (1,)), (0, 1), (b, first), self.BOTH) for b in (second, first)]
        found = [words(races.judge(RaceHistory(pair, serial, (play,)), claims, SUITE)) for play in plays]
        self.assertEqual(found, [[], ["race"]])

    def test_a_caller_may_not_leave_a_transaction_open(self):
        self.assertEqual(words(self.judge((OK, RAISES._replace(left_open=True)), AFTER)), ["left-open"])

    def test_damage_is_a_race_though_the_rows_are_right(self):
        self.assertEqual(words(self.judge((OK, OK), self.BOTH._replace(damage=("bad page",)))), ["race"])

    def test_a_schedule_that_could_not_be_finished_is_no_pass(self):
        play = Play(Schedule(0, (1,)), (0,), (KILLED, KILLED), BEFORE, trouble="a caller died")
        judgement = races.judge(RaceHistory(self.PAIR, (self.SERIAL,), (play,)), CLAIMS, SUITE)
        self.assertEqual((words(judgement), reasons(judgement)), ([], "with yes: a caller died"))

    def test_serial_runs_that_differ_are_no_standard(self):
        judgement = self.judge((OK, OK), AFTER, serial=(self.SERIAL, self.SERIAL._replace(state=state(1, 2))))
        self.assertEqual((words(judgement), reasons(judgement)[:27]), ([], "with yes: clean runs differ"))

    def test_a_search_that_was_cut_short_still_reports_what_it_found(self):
        self.assertEqual(words(self.judge((OK, OK), AFTER, stopped_at=9)), ["race"])
        self.assertIn("stopped at 9 schedules", reasons(self.judge((OK, OK), self.BOTH, stopped_at=9)))


class KnownTest(unittest.TestCase):
    def accept(
        self, found, known, reached=Gate.FAULTS, asked=Gate.FAULTS, needs=Gate.FAULTS, replaying=False
    ):
        findings = [Finding(reached, verdict, Clean("yes"), "") for verdict in found]
        result = Result(POSITIVE, trial(OK, AFTER), Judgement(reached, findings=findings))
        suite = SUITE._replace(known=(Known("yes", known, "why", needs),))
        (accepted,) = accept_known([result], suite, asked, replaying)
        return accepted.status, words(accepted.judgement)

    def test_an_entry_excuses_only_its_verdict(self):
        self.assertEqual(self.accept([Verdict.TORN], Verdict.TORN), (Status.PASSED, ["torn"]))
        self.assertEqual(self.accept([Verdict.TORN], Verdict.LOST), (Status.FAILED, ["torn", "stale-known"]))

    def test_an_entry_is_stale_only_if_it_could_have_matched(self):
        self.assertEqual(self.accept([], Verdict.TORN), (Status.FAILED, ["stale-known"]))
        self.assertEqual(self.accept([], Verdict.TORN, Gate.EFFECTS, Gate.EFFECTS), (Status.PASSED, []))
        self.assertEqual(self.accept([], Verdict.TORN, replaying=True), (Status.PASSED, []))
        self.assertEqual(self.accept([], Verdict.RACE, needs=Gate.RACES), (Status.PASSED, []))
        self.assertEqual(self.accept([], Verdict.RACE, *[Gate.RACES] * 3), (Status.FAILED, ["stale-known"]))

    def test_a_case_stopped_short_of_the_gate_is_inconclusive(self):
        self.assertEqual(self.accept([Verdict.TORN], Verdict.TORN, asked=Gate.RACES)[0], Status.INCONCLUSIVE)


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
