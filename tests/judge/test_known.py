"""Known findings, on values alone."""

import unittest

from effectgate.judge import known
from effectgate.model.errors import Cause, because
from effectgate.model.finding import Finding, Judgement, Result
from effectgate.model.policy import Extent, Known
from effectgate.model.trial import Clean
from effectgate.model.verdicts import Gate, Status, Verdict
from tests.values import (
    AFTER,
    OK,
    POLICY,
    POSITIVE,
    trial,
)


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
