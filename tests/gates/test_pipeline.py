"""What suites and watch share: the gates, the clean runs that confirm a finding, and a finding's key."""

import unittest
from types import SimpleNamespace

from effectgate.gates import sweep
from effectgate.gates.pipeline import check
from effectgate.judge.baseline import learn
from effectgate.model.case import Case, Expected
from effectgate.model.faults import kind_named
from effectgate.model.outcome import Remarks
from effectgate.model.policy import Extent, Policy
from effectgate.model.verdicts import Gate, Status, Verdict
from effectgate.runner.start import runner_for
from effectgate.runner.workspace import Workspace
from effectgate.suite.reader import load
from tests.support import TORN, ProjectTest
from tests.values import AFTER, BETWEEN, OK, RAISES, history, judged, reasons, trial, words


class ConfirmationTest(unittest.TestCase):
    def confirmed(self, *states):
        """A torn trial, and then clean runs that leave these states."""
        runs, swept = (trial(OK, each) for each in states), history((RAISES, BETWEEN))
        runner = SimpleNamespace(run=lambda *_: next(runs))
        return judged(sweep._confirmed(runner, None, swept, learn([swept]), Policy())[0])

    def test_a_finding_stands_only_if_six_more_clean_runs_agree(self):
        self.assertEqual(words(self.confirmed(*[AFTER] * 7)), ["torn"])
        coin_toss = self.confirmed(*[AFTER] * 6, BETWEEN)
        self.assertEqual((words(coin_toss), reasons(coin_toss)[:24]), ([], "clean runs differ in t.x"))


class PipelineTest(ProjectTest):
    def check(self, code, **policy):
        """One case with no expectation, as watch has them."""
        self.project(code)
        suite = load(str(self.folder / "suite.json"), None)
        with Workspace(10, lambda _: None, Remarks.of()) as workspace:
            case = Case("one", Expected.EITHER)
            (result,) = check(
                runner_for(suite, workspace, 2, 2), [case], Policy(**policy), lambda _: None
            ).results
        return result

    def test_a_case_with_no_expectation_may_be_rejected_but_must_then_keep_nothing(self):
        rejected = self.check("def act(db): raise KeyError", gate=Gate.EFFECTS)
        self.assertEqual((rejected.case.kind, rejected.status), ("negative", Status.PASSED))
        kept = self.check("def act(db): both(db); raise KeyError", gate=Gate.EFFECTS)
        self.assertEqual(words(kept.judgement), ["wrong-state"])

    def test_such_a_case_may_also_succeed_and_change_nothing(self):
        result = self.check("def act(db): pass", gate=Gate.EFFECTS)
        self.assertEqual((result.case.kind, result.status), ("positive", Status.PASSED))

    def test_a_verdict_that_is_only_counted_lets_the_case_go_on(self):
        policy = {
            "faults": [kind_named("kill")],
            "only_counts": lambda verdict, _: verdict is not Verdict.TORN,
        }
        result = self.check(TORN + "    raise KeyError", **policy)
        (finding,) = result.judgement.findings
        self.assertEqual((set(finding.faults), result.judgement.counted), ({"kill"}, {"wrong-state"}))

    def test_a_findings_key_stays_when_lines_move_and_values_change(self):
        extent = Extent(frozenset(["stock"]), frozenset(["orders"]))
        for code in (TORN, "\n\nTAKE += ' - 1'\n" + TORN):
            (finding,) = self.check(code, faults=[kind_named("kill")]).judgement.findings
            self.assertEqual(finding.key, (Verdict.TORN, extent, "app.py:act"))
