"""Take each case through the gates, as far as it passes. Suites and watch both come here, to `check`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from effectgate.gates import races
from effectgate.gates.sweep import sweep
from effectgate.judge import clean, escapes, faults, known, replies
from effectgate.judge.baseline import Baseline, Claim, Claims, learn
from effectgate.judge.blame import replay_of
from effectgate.model.case import Case
from effectgate.model.errors import CannotRun, Cause, Doubt
from effectgate.model.finding import Judgement, Report, Result
from effectgate.model.history import History, Pair
from effectgate.model.policy import Policy
from effectgate.model.trial import Clean, Faulted, Raced
from effectgate.model.verdicts import Gate
from effectgate.runner import slots, start
from effectgate.runner.runner import Runner
from effectgate.suite.name_checks import Shapes
from effectgate.worker.faults.injections import LACKING
from effectgate.worker.protocol import Call

LINGER = 1.0  # seconds that a first clean run waits for threads and tasks which outlive its reply

Results = Sequence[Result]
Reached = Callable[[Result], object]  # gets each case after each gate
Typos = Callable[[Results], str | None]  # may find a mistake in the suite, given the clean runs


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with a report of what was finished."""

    def __init__(self, report: Report) -> None:
        self.report = report


def check(
    runner: Runner, cases: Sequence[Case], policy: Policy, reached: Reached, mistake_in: Typos | None = None
) -> Report:
    pipeline, notes = Pipeline(runner, policy, reached), []
    ran = pipeline.clean_gates(cases, mistake_in)
    results: Results = [result for result in ran if policy.selects(result.case)]
    # Report a failed call first: it may be why a table is missing.
    if mistake_in and all(result.has_the_right_reply for result in ran) and (mistake := mistake_in(ran)):
        raise CannotRun(mistake)
    if policy.gate.includes(Gate.EFFECTS):
        called = {call.outside for result in ran for call in result.clean.outcome.outside_calls}
        notes += [f'"outside": no clean run called {n}' for n in runner.program.outside if n not in called]
    if isinstance(only := policy.only, Clean):
        results = [r.then(Judgement(r.judgement.gate, replay=replay_of(only, r.clean))) for r in results]
    if policy.gate.includes(Gate.FAULTS):
        results, histories, claims = pipeline.faults_gate(results, [r for r in ran if r.has_the_right_reply])
        lacks = {kind.name: LACKING[kind.name] for kind in policy.faults_to_run if kind.name in LACKING}
        notes += [f"the {name} fault was not run: {why}" for name, why in lacks.items()]
        if policy.gate.includes(Gate.RACES):
            results = pipeline.races_gate(results, histories, claims)
            notes += [] if only else [races.BOUND]
    return report_of(runner, policy, results, notes)


def report_of(runner: Runner, policy: Policy, results: Sequence[Result], notes: Sequence[str]) -> Report:
    compared = set(policy.start).union(*(r.clean.state.changed.union(r.case.state or ()) for r in results))
    shapes = [(part, table) for part, table in shapes_in(runner, results) if str(part) in compared]
    masked = {f"{part}.{table.columns[n]}" for part, table in shapes for n in table.clocked}
    masked |= {*policy.volatile, *(column for result in results for column in result.judgement.masked)}
    notes = list(dict.fromkeys([*notes, *(note for result in results for note in result.judgement.notes)]))
    report = Report(runner.program.function.label, policy.gate, results, sorted(masked), policy.ignore, notes)
    return report._replace(left_out=policy.left_out if policy.gate.includes(Gate.FAULTS) else ())


def shapes_in(runner: Runner, results: Sequence[Result]) -> Shapes:
    seen = [runner.start.tables, *(result.clean.state.tables for result in results)]
    return list(dict.fromkeys(shape for tables in seen for shape in tables.items()))


class Pipeline(NamedTuple):  # each gate runs its trials, and then judges them
    runner: Runner
    policy: Policy
    reached: Reached

    def clean_gates(self, cases: Sequence[Case], mistake_in: Typos | None) -> list[Result]:
        """The response and effects gates. A case that is not selected runs only if another needs it."""
        policy, pool = self.policy, self.runner.pool
        done: dict[str, Result] = {}

        def call_each(some: Iterable[Case]) -> None:
            work = escapes.Work(result.clean.outcome for result in done.values() if result.case.positive)
            new = [case for case in some if case.id not in done]
            done.update({r.case.id: r for r in pool.map(functools.partial(self._call_once, work), new)})

        if self.runner.program.outside and policy.gate.includes(Gate.EFFECTS):
            call_each(case for case in cases if case.positive)  # to show what a rejection must not call
        call_each(filter(policy.selects, cases))
        needs_examples = policy.gate.includes(Gate.FAULTS) and not policy.success
        if needs_examples or (mistake_in and mistake_in(list(done.values()))):
            call_each(cases)
        ran = [done[case.id] for case in cases if case.id in done]
        return sorted(ran, key=lambda result: not policy.selects(result.case))

    def _call_once(self, work: escapes.Work, slot: slots.Slot, case: Case) -> Result:
        runner, policy = self.runner, self.policy
        has_effects_checked = policy.selects(case) and policy.gate.includes(Gate.EFFECTS)
        tables = {**policy.start, **(case.state or {})}
        lingers = min(LINGER, runner.workspace.timeout / 2) if has_effects_checked else 0
        call = Call(case.arguments, observed_tables=start.listing_limits(tables), lingers=lingers)
        call = call._replace(is_explained=not case.is_watched)  # a test shows its own traceback and output
        trial = runner.first or runner.run(slot, Clean(case.id), call)
        case = case._replace(was_accepted=replies.is_accepted(trial.outcome))
        result = Result(case, trial, Judgement(Gate.RESPONSE))
        result = self._then(result, clean.judge_response(case, trial, policy, runner.start))
        if has_effects_checked and result.goes_on:
            return self._then(result, clean.judge_effects(case, trial, policy, runner.start, work))
        return result

    def faults_gate(self, results: Results, examples: Results) -> tuple[Results, dict[str, History], Claims]:
        chosen = {result.case.id: result for result in results if result.goes_on}
        judged: dict[str, Result] = {}

        def history_of(result: Result) -> History:
            return History(result.case, result.clean, result.has_the_right_reply, self.runner.start.words)

        def judge(history: History, baseline: Baseline) -> None:
            judgement = faults.judge_faults(history, baseline, self.policy)
            if isinstance(only := self.policy.only, Faulted) and history.attempts:
                judgement = judgement._replace(replay=replay_of(only, history.attempts[0].trial))
            judged[history.case.id] = self._then(chosen[history.case.id], judgement)

        others = [history_of(result) for result in examples if result.case.id not in chosen]
        histories = sweep(self.runner, list(map(history_of, chosen.values())), others, self.policy, judge)
        baseline = learn(list(histories.values()))
        for name in chosen:
            if name not in judged or len(histories) > 1:  # other cases may have shown more replies since
                judge(histories[name], baseline)

        def stopped_earlier(result: Result) -> Result:
            history = histories.get(result.case.id)
            return result.then(Judgement(result.judgement.gate, len(history.repeats) if history else 0))

        return [judged.get(r.case.id) or stopped_earlier(r) for r in results], histories, baseline.claims

    def races_gate(self, results: Results, histories: Mapping[str, History], claims: Claims) -> Results:
        policy, only = self.policy, self.policy.only
        racers = [histories[result.case.id] for result in results if result.goes_on]
        pairs = list(map(Pair, combinations_with_replacement(racers, 2)))
        pairs = [p for p in pairs if any(each.case.positive or each.clean.state.changes for each in p.alone)]
        if isinstance(only, Raced):
            pairs = [pair for pair in pairs if pair.name_of(only.schedule) == only]
        paired = {case.id for pair in pairs for case in pair.cases}
        excused: dict[str, set[Claim]] = {r.case.id: {False} if policy.is_retried else set() for r in results}
        for case, _, judgement in results:
            excused[case.id] |= {f.claims_success for f in judgement.findings if f.gate is Gate.FAULTS}

        def race(pair: Pair) -> Judgement:
            search = races.Search(self.runner, policy, claims, excused, pair)
            return search.replay(only) if isinstance(only, Raced) else search.run()

        def raced(case: Case) -> Judgement:
            if case.id not in paired or self.runner.start.changes_with_each_import:
                cause = Cause.IMPORT_WRITES if case.id in paired else Cause.NO_PARTNER
                return Judgement(Gate.RACES, doubts=[Doubt(cause, gate=Gate.RACES)])
            own = [race(pair) for pair in pairs if pair.cases[0].id == case.id]
            return functools.reduce(Judgement.then, own, Judgement(Gate.RACES))

        return [self._then(result, raced(result.case)) if result.goes_on else result for result in results]

    def _then(self, result: Result, judgement: Judgement) -> Result:
        """The case after one more gate."""
        result = known.accept(result.then(judgement), self.policy)
        self.reached(result)
        return result
