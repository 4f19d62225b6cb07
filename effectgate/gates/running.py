"""Take each case through the gates, as far as it passes. Each gate runs trials, then judges them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from effectgate.errors import CannotRun
from effectgate.gates import faults, preloading, races
from effectgate.judging import faults as judging_faults
from effectgate.judging import known
from effectgate.judging import races as judging_races
from effectgate.judging.blame import replay_of
from effectgate.judging.claims import Claims
from effectgate.judging.clean import judge_effects, judge_response
from effectgate.judging.findings import Doubt, Judgement, Overlap, Report, Result
from effectgate.judging.history import History, Pair
from effectgate.judging.standards import learn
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
    examples = [result for result in [*results, *helpers] if result.goes_on]

    def accepted(results: Iterable[Result]) -> list[Result]:
        return [known.accept(result, suite) for result in results]

    results = accepted(results)
    if plan.gate.includes(Gate.EFFECTS):
        results = accepted(
            r.then(judge_effects(r.case, r.clean, suite, lab.start)) if r.goes_on else r for r in results
        )
    if isinstance(plan.only, Clean):
        results = [r.then(Judgement(r.judgement.gate, replay=replay_of(plan.only, r.clean))) for r in results]
    if plan.gate.includes(Gate.FAULTS):
        lab = preloading.with_libraries(lab, [*results, *helpers] if any(r.goes_on for r in results) else ())
        results, histories, claims = _faults_gate(lab, results, examples, plan.only)
        results = accepted(results)
        notes += faults.notes()
        if plan.gate.includes(Gate.RACES):
            results = accepted(_races_gate(lab, results, histories, claims, plan.only))
            notes += [] if plan.only else [races.BOUND]

    if plan.only is None:
        results = known.with_stale_entries(results, suite)
    masked = {f"{part}.{table.columns[n]}" for part, table in shapes for n in table.clocked}
    masked |= {*suite.volatile, *(column for result in results for column in result.judgement.masked)}
    notes += [note for result in results for note in result.judgement.notes]
    label = suite.program.function.label
    return Report(label, plan.gate, results, sorted(masked), suite.ignore, list(dict.fromkeys(notes)))


def _response_gate(lab: Lab, plan: Plan) -> tuple[list[Result], list[Result]]:
    """The chosen cases, then any others that must show a success or a refusal, or create a table."""
    suite, ids = lab.suite, {case.id for case in plan.cases}
    linger = min(LINGER, lab.timeout / 2) if plan.gate.includes(Gate.EFFECTS) else 0

    def call_once(bench: Bench, case: Case) -> Result:
        tables = {**suite.start, **(case.state or {})}
        lingers = linger if case.id in ids else 0
        call = Call(case.arguments, observed_tables=tuple(tables), lingers=lingers, is_explained=True)
        trial = lab.run(bench, Clean(case.id), call, listing_limits(tables))
        return Result(case, trial, judge_response(case, trial, suite, lab.start))

    chosen = lab.pool.map(call_once, plan.cases)
    needs_examples = plan.gate.includes(Gate.FAULTS) and suite.program.success is None
    needs_others = needs_examples or misnamed(suite, _shapes(lab, chosen))
    return chosen, lab.pool.map(
        call_once, [case for case in suite.cases if needs_others and case.id not in ids]
    )


def _shapes(lab: Lab, results: Sequence[Result]) -> Shapes:
    seen = [lab.start.tables, *(result.clean.state.tables for result in results)]
    return list(dict.fromkeys(shape for tables in seen for shape in tables.items()))


def _faults_gate(
    lab: Lab, results: Sequence[Result], examples: Sequence[Result], only: TrialName | None
) -> tuple[list[Result], dict[str, History], Claims]:
    def history_of(result: Result) -> History:
        return History(result.case, result.clean, result.case.id in example_ids, lab.start.words)

    example_ids = {result.case.id for result in examples}
    chosen = {result.case.id: history_of(result) for result in results if result.goes_on}
    others = [history_of(result) for result in examples if result.case.id not in chosen]
    histories = {
        history.case.id: history for history in faults.sweep(lab, list(chosen.values()), others, only)
    }
    standards = learn(list(histories.values()), lab.suite)

    def judged(result: Result) -> Result:
        history = histories.get(result.case.id)
        if history is None or not result.goes_on:  # at most it served as an example
            return result.then(Judgement(result.judgement.gate, len(history.repeats) if history else 0))
        replay = (
            replay_of(only, history.attempts[0].trial)
            if isinstance(only, Faulted) and history.attempts
            else None
        )
        return result.then(judging_faults.judge(history, standards, lab.suite)._replace(replay=replay))

    return [judged(result) for result in results], histories, standards.claims


def _races_gate(
    lab: Lab,
    results: Sequence[Result],
    histories: Mapping[str, History],
    claims: Claims,
    only: TrialName | None,
) -> list[Result]:
    racers = [histories[result.case.id] for result in results if result.goes_on]
    pairs = [
        Pair((a, b))
        for n, a in enumerate(racers)
        for b in racers[n:]
        if any(each.case.positive or each.clean.state.changes for each in (a, b))
    ]
    claimed = {
        r.case.id: {f.claims_success for f in r.judgement.findings if f.gate is Gate.FAULTS} for r in results
    }
    search = races.Search(lab, claims, claimed)
    if isinstance(only, Raced):
        pairs = [pair for pair in pairs if pair.name_of(only.schedule) == only]
    paired = {case.id for pair in pairs for case in pair.cases}

    def race(pair: Pair) -> Judgement:
        if not isinstance(only, Raced):
            return judging_races.judge(*search.run(pair), lab.suite)
        history, standard = search.replay(pair, only.schedule)
        replay = Overlap(only, history.plays[0]) if history.plays else None
        return judging_races.judge(history, standard, lab.suite)._replace(replay=replay)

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
