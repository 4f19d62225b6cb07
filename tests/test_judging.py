"""Judging, on values alone."""

import unittest

from values import (
    AFTER,
    BEFORE,
    BETWEEN,
    CLOCK,
    KILLED,
    NEGATIVE,
    NO,
    OK,
    POLICY,
    POSITIVE,
    RAISES,
    TABLE,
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

from effectgate.judge import known
from effectgate.judge.blame import commits_to_blame
from effectgate.judge.clean import judge_effects, judge_response
from effectgate.judge.escapes import Work
from effectgate.model.doubt import Cause, because
from effectgate.model.faults import KINDS
from effectgate.model.finding import Finding, Judgement, Result
from effectgate.model.history import Play
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.policy import Extent, Known
from effectgate.model.state import Listing, Part, PartKind, row_of
from effectgate.model.statement import Statement
from effectgate.model.trial import Clean, Schedule, Start, Trial
from effectgate.model.verdicts import Gate, Status, Verdict

START = Start("", "", True, {T: TABLE}, {})


class CleanRunTest(unittest.TestCase):
    def test_success_tells_true_from_1_and_1_from_1_point_0(self):
        success = {"ok": True, "body": {"count": 1}}
        policy = POLICY._replace(success=success)
        replies = [
            {"ok": ok, "body": {"count": count, "more": 0}} for ok, count in ((True, 1), (1, 1), (True, 1.0))
        ]
        runs = [trial(returns(reply, success), AFTER) for reply in replies]
        found = [words(judge_effects(POSITIVE, run, policy, START, Work())) for run in runs]
        self.assertEqual(found, [[], ["applied"], ["applied"]])

    def test_a_refusal_may_be_a_success_only_if_the_case_says_so(self):
        success = {"ok": True}
        policy, run = (
            POLICY._replace(success=success),
            trial(returns(success, success), BEFORE),
        )
        cases = (NEGATIVE, NEGATIVE._replace(response=success))
        found = [words(judge_response(case, run, policy, START)) for case in cases]
        self.assertEqual(found, [["wrong-response"], []])

    def test_a_column_that_defaults_to_the_clock_masks_only_the_current_time(self):
        case = POSITIVE._replace(state={"t": (row_of(["2030-01-31"]),)})
        start = START._replace(tables={T: TABLE._replace(clocked=(0,))})
        for value, expected in (("2027-01-15 08:00:03", []), ("2027-01-15 08:01:00", ["wrong-state"])):
            run = Trial(OK, state(value), {"t": Listing(1, (row_of([value]),))}, clock=CLOCK)
            self.assertEqual(words(judge_effects(case, run, POLICY, start, Work())), expected)

    def test_a_literal_is_not_taken_for_a_placeholder_unless_the_suite_says_so(self):
        case, token = POSITIVE._replace(state={"t": (row_of(["pending"]),)}), "3f9a1c77d2e04b65"
        run = Trial(OK, state(token), {"t": Listing(1, (row_of([token]),))})
        (finding,) = judge_effects(case, run, POLICY, START, Work()).findings
        self.assertIn('"volatile": ["t.x"]', finding.hint)

    def test_a_literal_row_has_a_type(self):
        case = POSITIVE._replace(state={"t": (row_of([1]),)})
        for value, expected in ((1, []), (1.0, ["wrong-state"]), ("1", ["wrong-state"])):
            run = Trial(OK, state(value), {"t": Listing(1, (row_of([value]),))})
            self.assertEqual(words(judge_effects(case, run, POLICY, START, Work())), expected)

    def test_a_table_is_not_taken_for_the_index_that_is_spelled_like_it(self):
        case, found = POSITIVE._replace(state={"t": ()}), {"t": Listing(0, ())}
        index, lookalike = Part(None, "t", PartKind.SEARCH_INDEX), Part(None, "t (index)")
        runs = [Trial(OK, state(1, part=part), found) for part in (index, lookalike)]
        self.assertEqual(
            [words(judge_effects(case, run, POLICY, START, Work())) for run in runs], [[], ["wrong-state"]]
        )

    def test_a_timeout_is_a_doubt_and_no_finding(self):
        judgement = judge_response(
            POSITIVE, trial(Outcome(Ending.TIMED_OUT, timeout=2), BEFORE), POLICY, START
        )
        self.assertEqual((words(judgement), reasons(judgement)[:28]), ([], "the call timed out after 2 s"))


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
            (sorted(f.extent.kept), sorted(f.extent.missing), f.claims_success, f.tally.trials)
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


class KnownTest(unittest.TestCase):
    RECEIPT, MONEY = Extent(frozenset("a"), frozenset("r")), Extent(frozenset("a"), frozenset("ar"))
    TEAR = Finding(Gate.FAULTS, Verdict.TORN, Clean("yes"), "", extent=RECEIPT)
    ENTRY = Known("yes", Verdict.TORN, "why", Gate.FAULTS)

    def accept(self, findings, entry, reached=Gate.FAULTS):
        result = Result(POSITIVE, trial(OK, AFTER), Judgement(reached, findings=findings))
        policy = POLICY._replace(known=(entry,))
        (result,) = known.with_stale_entries([known.accept(result, policy)], 1, policy)
        return result.status, [str(f.verdict) for f in result.judgement.findings if not f.known]

    def test_an_entry_accepts_only_its_verdict(self):
        self.assertEqual(self.accept([self.TEAR], self.ENTRY), (Status.PASSED, []))
        lost = self.ENTRY._replace(verdict=Verdict.LOST)
        self.assertEqual(self.accept([self.TEAR], lost), (Status.FAILED, ["torn", "stale-known"]))

    def test_an_entry_accepts_only_its_tables_and_without_them_only_a_lone_finding(self):
        both = [self.TEAR, self.TEAR._replace(extent=self.MONEY)]
        self.assertEqual(
            self.accept(both, self.ENTRY._replace(extent=self.RECEIPT)), (Status.FAILED, ["torn"])
        )
        self.assertEqual(self.accept(both, self.ENTRY), (Status.FAILED, ["torn", "torn"]))

    def test_a_tear_that_may_claim_success_needs_an_entry_that_says_so(self):
        tears = [
            self.TEAR._replace(claims_success=True),
            self.TEAR._replace(claims_success=None, question=because(Cause.UNCLEAR_REPLY, "?")),
        ]
        statuses = [
            self.accept([self.TEAR, tear], self.ENTRY._replace(claims_success=stated))[0]
            for stated in (False, True)
            for tear in tears
        ]
        self.assertEqual(statuses, [Status.FAILED, Status.INCONCLUSIVE, Status.PASSED, Status.PASSED])

    def test_an_entry_is_stale_only_if_it_could_have_matched(self):
        race = Known("yes", Verdict.RACE, "why", Gate.RACES)
        self.assertEqual(self.accept([], self.ENTRY), (Status.FAILED, ["stale-known"]))
        self.assertEqual(self.accept([], self.ENTRY, Gate.EFFECTS), (Status.PASSED, []))
        self.assertEqual(self.accept([], race), (Status.PASSED, []))
        self.assertEqual(self.accept([], race, Gate.RACES), (Status.FAILED, ["stale-known"]))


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
            kinds = [next(kind for kind in KINDS if kind.name == name) for name in names]
            attempts = [a._replace(fault=a.fault._replace(kind=k)) for a, k in zip(swept.attempts, kinds)]
            return judged(swept._replace(attempts=tuple(attempts))).findings[0].trial.kind.name

        leads = [lead("error"), lead("error", "kill"), lead("error", "kill", "disk")]
        self.assertEqual(leads, ["error", "kill", "disk"])

    def test_a_case_that_was_not_swept_never_passes(self):
        self.assertIn("first two clean runs differed", reasons(judged(history()._replace(attempts=None))))
