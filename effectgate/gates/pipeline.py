"""Take each case through the gates, as far as it passes. Each gate runs trials, then judges them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from effectgate.gates import preload, races
from effectgate.gates.sweep import notes_on_faults, sweep
from effectgate.judge import faults as judging_faults
from effectgate.judge import known
from effectgate.judge import races as judging_races
from effectgate.judge.baseline import Baseline, learn
from effectgate.judge.blame import replay_of
from effectgate.judge.claims import Claim, Claims
from effectgate.judge.clean import judge_effects, judge_response
from effectgate.judge.escapes import Work
from effectgate.model.case import Case
from effectgate.model.errors import CannotRun
from effectgate.model.finding import Doubt, Judgement, Overlap, Report, Result
from effectgate.model.history import History, Pair
from effectgate.model.trial import EACH_IMPORT_WRITES, Clean, Faulted, Raced, TrialName
from effectgate.model.verdicts import Gate
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
from effectgate.runner.start import listing_limits
from effectgate.suite.name_checks import Shapes, misnamed
from effectgate.suite.reader import Suite
from effectgate.suite.trial_names import no_such_trial
from effectgate.worker.protocol import Call

LINGER = 1.0  # seconds that a first clean run waits for threads and tasks which outlive its reply

Reached = Callable[[Result], object]  # is told each time that a case has been through a gate


class Plan(NamedTuple):
    cases: Sequence[Case]
    gate: Gate
    only: TrialName | None = None


class Interrupted(KeyboardInterrupt):
    def __init__(self, report: Report) -> None:
        self.report = report


def lingering_time(runner: Runner) -> float:
    return min(LINGER, runner.timeout / 2)


def plan_for(name: TrialName, suite: Suite, gate: Gate) -> Plan:
    """The cases and the gate that replay one trial."""
    ids = [name.case, name.partner] if isinstance(name, Raced) else [name.case]
    cases = [case for case in suite.cases if case.id in ids]
    if len(cases) != len(set(ids)):
        raise no_such_trial(str(name))
    if isinstance(name, Clean):
        return Plan(cases, Gate.RESPONSE if gate is Gate.RESPONSE else Gate.EFFECTS, name)
    return Plan(cases, Gate.RACES if isinstance(name, Raced) else Gate.FAULTS, name)


def run(runner: Runner, plan: Plan, reached: Reached = lambda _: None) -> Report:
    suite, notes = runner.suite, []
    results, helpers = _clean_gates(runner, plan, reached)
    ran = [*results, *helpers]
    shapes = _shapes(runner, ran)
    examples = [result for result in ran if result.has_the_right_reply]
    # Report a failed call first: it may be why the table is missing.
    if (mistake := _misnamed(runner, ran)) and len(examples) == len(ran):
        raise CannotRun(mistake)

    if plan.gate.includes(Gate.EFFECTS):
        called = {call.outside for r in ran for call in r.clean.outcome.outside_calls}
        notes += [f'"outside": no clean run called {n}' for n in suite.program.outside if n not in called]
    if isinstance(plan.only, Clean):
        results = [r.then(Judgement(r.judgement.gate, replay=replay_of(plan.only, r.clean))) for r in results]
    if plan.gate.includes(Gate.FAULTS):
        if any(result.goes_on for result in results):
            repeated = [r for r in [*results, *helpers] if r.goes_on or r.has_the_right_reply]
            runner = preload.with_libraries(runner, repeated)
        results, histories, claims = _faults_gate(runner, results, examples, plan.only, reached)
        notes += notes_on_faults()
        if plan.gate.includes(Gate.RACES):
            results = _races_gate(runner, results, histories, claims, plan.only, reached)
            notes += [] if plan.only else [races.BOUND]
    if plan.only is None:
        results = known.with_stale_entries(results, suite)
    return _report(runner, plan, results, shapes, notes)


def report_so_far(runner: Runner, plan: Plan, latest: Mapping[str, Result]) -> Report:
    """After Ctrl-C: the cases that were finished, from the latest result that each had reached."""
    results, unfinished = [], []
    for case in plan.cases:
        result = latest.get(case.id)
        if result and (not result.goes_on or result.judgement.gate is plan.gate):
            results.append(result)
        else:
            unfinished.append(f"{case.id} (passed {result.judgement.gate})" if result else case.id)
    note = f"interrupted; not finished: {', '.join(unfinished) or 'the last checks'}"
    return _report(runner, plan, results, _shapes(runner, results), [note])


def _report(
    runner: Runner, plan: Plan, results: Sequence[Result], shapes: Shapes, notes: Sequence[str]
) -> Report:
    suite = runner.suite
    compared = {
        *suite.start,
        *(name for r in results for name in (*r.clean.state.changed, *(r.case.state or ()))),
    }
    masked = {
        f"{part}.{table.columns[n]}" for part, table in shapes if str(part) in compared for n in table.clocked
    }
    masked |= {*suite.volatile, *(column for result in results for column in result.judgement.masked)}
    notes = list(dict.fromkeys([*notes, *(note for result in results for note in result.judgement.notes)]))
    return Report(suite.program.function.label, plan.gate, results, sorted(masked), suite.ignore, notes)


def _then(result: Result, judgement: Judgement, suite: Suite, reached: Reached) -> Result:
    """The case after one more gate."""
    result = known.accept(result.then(judgement), suite)
    reached(result)
    return result


def _clean_gates(runner: Runner, plan: Plan, reached: Reached) -> tuple[list[Result], list[Result]]:
    """The chosen cases, then any others that must show a success, a refusal or a call, or create a table."""
    suite, ids = runner.suite, {case.id for case in plan.cases}
    done: dict[str, Result] = {}

    def call_once(slot: Slot, case: Case, work: Work) -> Result:
        has_effects_checked = case.id in ids and plan.gate.includes(Gate.EFFECTS)
        tables = {**suite.start, **(case.state or {})}
        lingers = lingering_time(runner) if has_effects_checked else 0
        call = Call(case.arguments, observed_tables=tuple(tables), lingers=lingers, is_explained=True)
        trial = runner.run(slot, Clean(case.id), call, listing_limits(tables))
        result = Result(case, trial, Judgement(Gate.RESPONSE))
        result = _then(result, judge_response(case, trial, suite, runner.start), suite, reached)
        if has_effects_checked and result.goes_on:
            return _then(result, judge_effects(case, trial, suite, runner.start, work), suite, reached)
        return result

    def call_each(cases: Sequence[Case]) -> None:
        work = Work(result.clean.outcome for result in done.values() if result.case.positive)
        new = [case for case in cases if case.id not in done]
        done.update({r.case.id: r for r in runner.pool.map(functools.partial(call_once, work=work), new)})

    if suite.program.outside and plan.gate.includes(Gate.EFFECTS):
        call_each([case for case in suite.cases if case.positive])  # to show what a rejection must not call
    call_each(plan.cases)
    needs_examples = plan.gate.includes(Gate.FAULTS) and suite.program.success is None
    if needs_examples or _misnamed(runner, list(done.values())):
        call_each(suite.cases)
    return [done[case.id] for case in plan.cases], [r for r in done.values() if r.case.id not in ids]


def _misnamed(runner: Runner, results: Sequence[Result]) -> str | None:
    files = sorted({path for result in results for path in result.clean.state.start_files})
    return misnamed(runner.suite, _shapes(runner, results), files)


def _shapes(runner: Runner, results: Sequence[Result]) -> Shapes:
    seen = [runner.start.tables, *(result.clean.state.tables for result in results)]
    return list(dict.fromkeys(shape for tables in seen for shape in tables.items()))


def _faults_gate(
    runner: Runner,
    results: Sequence[Result],
    examples: Sequence[Result],
    only: TrialName | None,
    reached: Reached,
) -> tuple[list[Result], dict[str, History], Claims]:
    def history_of(result: Result) -> History:
        return History(result.case, result.clean, result.has_the_right_reply, runner.start.words)

    def judged(history: History, baseline: Baseline) -> Result:
        judgement = judging_faults.judge(history, baseline, runner.suite)
        if isinstance(only, Faulted) and history.attempts:
            judgement = judgement._replace(replay=replay_of(only, history.attempts[0].trial))
        return _then(chosen[history.case.id], judgement, runner.suite, reached)

    chosen = {result.case.id: result for result in results if result.goes_on}
    others = [history_of(result) for result in examples if result.case.id not in chosen]
    swept = sweep(runner, list(map(history_of, chosen.values())), others, only, judged)
    histories, baseline = {history.case.id: history for history in swept}, learn(swept, runner.suite)

    def final(result: Result) -> Result:
        history = histories.get(result.case.id)
        if history and result.goes_on:  # again, since a later case may have taught more
            return judged(history, baseline)
        return result.then(Judgement(result.judgement.gate, len(history.repeats) if history else 0))

    return list(map(final, results)), histories, baseline.claims


def _races_gate(
    runner: Runner,
    results: Sequence[Result],
    histories: Mapping[str, History],
    claims: Claims,
    only: TrialName | None,
    reached: Reached,
) -> list[Result]:
    racers = [histories[result.case.id] for result in results if result.goes_on]
    pairs = [
        Pair((a, b))
        for n, a in enumerate(racers)
        for b in racers[n:]
        if any(each.case.positive or each.clean.state.changes for each in (a, b))
    ]

    def excused(result: Result) -> set[Claim]:
        claimed = {f.claims_success for f in result.judgement.findings if f.gate is Gate.FAULTS}
        return claimed | {False} if runner.suite.program.retried else claimed

    search = races.Search(runner, claims, {result.case.id: excused(result) for result in results})
    if isinstance(only, Raced):
        pairs = [pair for pair in pairs if pair.name_of(only.schedule) == only]
    paired = {case.id for pair in pairs for case in pair.cases}

    def race(pair: Pair) -> Judgement:
        if not isinstance(only, Raced):
            return judging_races.judge(*search.run(pair), runner.suite)
        history, serial_runs = search.replay(pair, only.schedule)
        replay = Overlap(only, history.plays[0]) if history.plays else None
        return judging_races.judge(history, serial_runs, runner.suite)._replace(replay=replay)

    def raced(result: Result) -> Result:
        reason = None
        if result.case.id not in paired:
            reason = "no positive case reached this gate to race it with; select one that passes"
        elif runner.start.changes_with_each_import:
            reason = EACH_IMPORT_WRITES
        judgement = Judgement(Gate.RACES, doubts=[Doubt(Gate.RACES, reason)] if reason else ())
        for pair in [pair for pair in pairs if pair.cases[0].id == result.case.id and not reason]:
            judgement = judgement.then(race(pair))
        return _then(result, judgement, runner.suite, reached)

    return [raced(result) if result.goes_on else result for result in results]
