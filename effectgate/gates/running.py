"""Take each case through the gates, as far as it passes. Each gate runs trials, then judges them."""

from collections.abc import Sequence
from typing import NamedTuple

from effectgate.errors import CannotRun
from effectgate.gates import faults, races
from effectgate.judging import faults as judging_faults
from effectgate.judging import races as judging_races
from effectgate.judging.claims import Claims, learn
from effectgate.judging.clean import judge_effects, judge_response
from effectgate.judging.findings import Doubt, Judgement, Overlap, Replay, Report, Result
from effectgate.judging.history import History, Pair
from effectgate.judging.known import accept_known
from effectgate.suite.names import Shapes, misnamed
from effectgate.suite.values import Case, Suite
from effectgate.trials.benches import Bench
from effectgate.trials.lab import Lab
from effectgate.trials.names import Clean, Faulted, Raced, TrialName, no_such_trial
from effectgate.trials.start import listing_limits
from effectgate.verdicts import Gate
from effectgate.worker.messages import Call

LINGER = 1.0  # seconds that a first clean run waits for threads and tasks which outlive its reply


class Plan(NamedTuple):
    cases: Sequence[Case]
    gate: Gate
    only: TrialName | None = None


def plan_for(name: TrialName, suite: Suite, gate: Gate) -> Plan:
    """The cases and the gate that replay one trial."""
    ids = [name.case, name.partner] if isinstance(name, Raced) else [name.case]
    cases = [case for case in suite.cases if case.id in ids]
    if len(cases) != len(set(ids)):
        raise no_such_trial(str(name))
    if isinstance(name, Clean):
        return Plan(cases, Gate.RESPONSE if gate is Gate.RESPONSE else Gate.EFFECTS, name)
    return Plan(cases, Gate.RACES if isinstance(name, Raced) else Gate.FAULTS, name)


def run(lab: Lab, plan: Plan) -> Report:
    suite, notes = lab.suite, []
    results, helpers = _response_gate(lab, plan)
    shapes = _shapes(lab, [*results, *helpers])
    # Report a failed call first: it may be why the table is missing.
    if (mistake := misnamed(suite, shapes)) and all(result.goes_on for result in [*results, *helpers]):
        raise CannotRun(mistake)
    examples = [result for result in [*results, *helpers] if result.case.positive and result.goes_on]

    if plan.gate.includes(Gate.EFFECTS):
        results = [
            r.then(judge_effects(r.case, r.clean, suite, lab.start)) if r.goes_on else r for r in results
        ]
    if isinstance(plan.only, Clean):
        results = [r.then(Judgement(r.judgement.gate, replay=Replay(plan.only, r.clean))) for r in results]
    if plan.gate.includes(Gate.FAULTS):
        results, claims = _faults_gate(lab, results, examples, plan.only)
        notes += faults.notes()
        if plan.gate.includes(Gate.RACES):
            results = _races_gate(lab, results, claims, plan.only)
            notes += [] if plan.only else [races.BOUND]

    results = accept_known(results, suite, plan.gate, replaying=plan.only is not None)
    masked = {f"{part}.{table.columns[n]}" for part, table in shapes for n in table.masked}
    notes += [note for result in results for note in result.judgement.notes]
    label, masks = suite.program.function.label, sorted({*masked, *suite.volatile})
    return Report(label, plan.gate, results, masks, suite.ignore, list(dict.fromkeys(notes)))


def _response_gate(lab: Lab, plan: Plan) -> tuple[list[Result], list[Result]]:
    """The chosen cases, then any others that must show what success looks like, or create a table."""
    suite, ids = lab.suite, {case.id for case in plan.cases}
    linger = min(LINGER, lab.timeout / 2) if plan.gate.includes(Gate.EFFECTS) else 0

    def call_once(bench: Bench, case: Case) -> Result:
        tables = {**suite.start, **(case.state or {})}
        call = Call(case.arguments, observed_tables=tuple(tables), lingers=linger if case.id in ids else 0)
        trial = lab.run(bench, Clean(case.id), call, listing_limits(tables))
        return Result(case, trial, judge_response(case, trial, suite, lab.start))

    chosen = lab.pool.map(call_once, plan.cases)
    needs_examples = plan.gate.includes(Gate.FAULTS) and suite.success is None
    needs_tables = misnamed(suite, _shapes(lab, chosen))
    others = [case for case in suite.cases if case.id not in ids]
    return chosen, lab.pool.map(
        call_once, [c for c in others if needs_tables or (needs_examples and c.positive)]
    )


def _shapes(lab: Lab, results: Sequence[Result]) -> Shapes:
    seen = [lab.start.tables, *(result.clean.state.tables for result in results)]
    return list(dict.fromkeys(shape for tables in seen for shape in tables.items()))


def _faults_gate(
    lab: Lab, results: Sequence[Result], examples: Sequence[Result], only: TrialName | None
) -> tuple[list[Result], Claims]:
    example_ids = {result.case.id for result in examples}
    chosen = {r.case.id: History(r.case, r.clean, r.case.id in example_ids) for r in results if r.goes_on}
    others = [History(r.case, r.clean, is_example=True) for r in examples if r.case.id not in chosen]
    histories = {
        history.case.id: history for history in faults.sweep(lab, list(chosen.values()), others, only)
    }
    claims = learn(list(histories.values()), lab.suite)

    def judged(result: Result) -> Result:
        history = histories.get(result.case.id)
        if history is None or not result.goes_on:  # at most it served as an example
            return result.then(Judgement(result.judgement.gate, len(history.repeats) if history else 0))
        replay = (
            Replay(only, history.attempts[0].trial)
            if isinstance(only, Faulted) and history.attempts
            else None
        )
        return result.then(judging_faults.judge(history, claims, lab.suite)._replace(replay=replay))

    return [judged(result) for result in results], claims


def _races_gate(lab: Lab, results: Sequence[Result], claims: Claims, only: TrialName | None) -> list[Result]:
    racers = [result for result in results if result.goes_on]
    pairs = [
        Pair((a.case, b.case), (a.clean, b.clean))
        for n, a in enumerate(racers)
        for b in racers[n:]
        if a.case.positive or b.case.positive
    ]
    if isinstance(only, Raced):
        pairs = [pair for pair in pairs if pair.name_of(only.schedule) == only]
    paired = {case.id for pair in pairs for case in pair.cases}

    def race(pair: Pair) -> Judgement:
        if not isinstance(only, Raced):
            return judging_races.judge(races.search(lab, pair, claims), claims, lab.suite)
        history = races.replay(lab, pair, claims, only.schedule)
        replay = Overlap(only, history.plays[0]) if history.plays else None
        return judging_races.judge(history, claims, lab.suite)._replace(replay=replay)

    def raced(result: Result) -> Result:
        reason = None
        if result.case.id not in paired:
            reason = "no positive case reached this gate to race it with; select one that passes"
        elif lab.start.changes_with_each_import:
            reason = 'each import changes the database anew; move that to "setup", or use "ignore"'
        result = result.then(Judgement(Gate.RACES, doubts=[Doubt(Gate.RACES, reason)] if reason else ()))
        for pair in [pair for pair in pairs if pair.cases[0].id == result.case.id and not reason]:
            result = result.then(race(pair))
        return result

    return [raced(result) if result.goes_on else result for result in results]
