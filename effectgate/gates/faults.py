"""What the faults gate runs: clean runs, each fault at each statement, and clean runs again."""

import threading
from collections.abc import Callable, Mapping, Sequence

from effectgate.errors import CannotRun
from effectgate.gates.numbering import Numbering
from effectgate.judging.blame import commits_to_blame, neighbours_of_escapes
from effectgate.judging.faults import rule_on
from effectgate.judging.history import Attempt, History, name_of
from effectgate.judging.replies import leaves
from effectgate.judging.standards import Standards, doubts_about, learn, relearn
from effectgate.state.words import blurred, words_in
from effectgate.trials import clock
from effectgate.trials.benches import Bench
from effectgate.trials.lab import Lab
from effectgate.trials.names import Clean, Faulted, TrialName
from effectgate.trials.values import Trial
from effectgate.worker.faults import HELD_FAILURES, KINDS, Fault, Kind
from effectgate.worker.log import MAX_RECORDED_STATEMENTS
from effectgate.worker.messages import Call, Ending
from effectgate.worker.statements import Statement

MAX_TRIALS = 100_000
MAX_TIMEOUTS = 3
CONFIRMATIONS = 6  # so that even a coin toss in the code rarely passes for a finding
# A retry or a second caller takes time. One slow clean run shows a value that only measures that.
SLOWED_BY = 0.06


def notes() -> list[str]:
    return [f"the {kind.name} fault was not run: {reason}" for kind in KINDS if (reason := kind.lacking())]


def sweep(
    lab: Lab,
    chosen: Sequence[History],
    examples: Sequence[History],
    only: TrialName | None,
    when_swept: Callable[[History, Standards], object],
) -> list[History]:
    """Add this gate's trials to the chosen cases, then to those that only show a success or a refusal."""
    kinds = [kind for kind in KINDS if kind.is_asked_for(lab.suite.program) and not kind.lacking()]
    _refuse_if_too_large(chosen, kinds, replaying=only is not None)
    # With `success` in the suite, nothing is learned from repeating an example.
    repeated, rest = ([*chosen], examples) if lab.suite.program.success else ([*chosen, *examples], ())
    histories = _with_second_clean_runs(lab, repeated)
    standards = learn([*histories, *rest], lab.suite)
    sound = [h for h in histories[: len(chosen)] if not doubts_about(h, standards, lab.suite)]

    def finish(bench: Bench, history: History, attempts: Sequence[Attempt]) -> History:
        history, learned = _confirmed(lab, bench, history._replace(attempts=tuple(attempts)), standards)
        when_swept(history, learned)
        return history

    if isinstance(only, Faulted):
        swept = [finish(lab.pool.benches[0], history, [_replay(lab, history, only)]) for history in sound]
    elif only:
        swept = [history._replace(attempts=()) for history in sound]
    else:
        swept = _sweep_each(lab, sound, kinds, finish)
    done = {history.case.id: history for history in swept}
    # A clock may have ticked meanwhile, and their replies are compared with those of every trial.
    waiting = [history for history in histories if history.case.id not in done]
    done |= {h.case.id: h for h in lab.pool.map(lambda bench, h: _repeated(lab, bench, h), waiting)}
    return [*(done[history.case.id] for history in histories), *rest]


def _sweep_each(
    lab: Lab,
    histories: Sequence[History],
    kinds: Sequence[Kind],
    finish: Callable[[Bench, History, Sequence[Attempt]], History],
) -> list[History]:
    """Whichever bench is the last to end a case's faults finishes that case, while the others go on."""
    made: dict[str, dict[Kind, list[Attempt]]] = {history.case.id: {} for history in histories}
    counting = threading.Lock()

    def work(bench: Bench, task: tuple[History, Kind]) -> History | None:
        history, kind = task
        attempts, by_kind = _aim(lab, bench, history, kind), made[history.case.id]
        with counting:
            by_kind[kind] = attempts
            if len(by_kind) < len(kinds):
                return None
        return finish(bench, history, [attempt for kind in kinds for attempt in by_kind[kind]])

    tasks = [(history, kind) for history in histories for kind in kinds]
    return [history for history in lab.pool.map(work, tasks) if history]


def _confirmed(lab: Lab, bench: Bench, history: History, standards: Standards) -> tuple[History, Standards]:
    """A clock may have ticked since the first runs, so nothing is judged before new ones."""
    if not (attempts := history.attempts):
        return history, standards
    history = _repeated(lab, bench, history)
    standards = relearn(standards, history, lab.suite)
    if all(rule_on(attempt, history, standards).passes for attempt in attempts):
        return history, standards
    for number in range(CONFIRMATIONS):
        history = _repeated(lab, bench, history, slowly=number == 0)
    return history, relearn(standards, history, lab.suite)


def _repeated(lab: Lab, bench: Bench, history: History, slowly: bool = False) -> History:
    return history.with_repeat(clean_run(lab, bench, history, slowly))


def _refuse_if_too_large(chosen: Sequence[History], kinds: Sequence[Kind], replaying: bool) -> None:
    counts = {
        history.case.id: history.clean.outcome.statement_count - history.clean.outcome.inner_rows
        for history in chosen
    }
    trials = sum(counts.values()) * sum(1 + kind.can_be_held for kind in kinds)
    if (trials > MAX_TRIALS and not replaying) or any(n > MAX_RECORDED_STATEMENTS for n in counts.values()):
        largest = max(counts, key=lambda name: counts[name])
        raise CannotRun(
            f"the sweep could take {trials:,} trials, and the limit is {MAX_TRIALS:,}; "
            f"{largest} runs {counts[largest]:,} statements; shrink it, or use --gate effects"
        )


def clean_run(lab: Lab, bench: Bench, history: History, slowly: bool = False) -> Trial:
    pause = slowly * SLOWED_BY / max(history.clean.outcome.statement_count, 1)
    return lab.run(bench, Clean(history.case.id), Call(history.case.arguments, pause=pause))


def _with_second_clean_runs(lab: Lab, histories: Sequence[History]) -> list[History]:
    """On another bench, so that what varies with the folder or the import shows at any --jobs."""
    benches = lab.pool.benches

    def run_share(_: Bench, bench: Bench) -> dict[str, Trial]:
        share = [history for history in histories if (history.clean.bench + 1) % len(benches) == bench.index]
        return {history.case.id: clean_run(lab, bench, history) for history in share}

    def written(trial: Trial) -> set[str]:
        changes = trial.state.changes.values()
        rows = [blurred(row, change.table, trial.clock) for change in changes for row in change.added.rows]
        rows.append(tuple(leaves(trial.outcome.reading.value).values()))
        return words_in(cell for row in rows for cell in row)

    words = [word for history in histories for word in written(history.clean)]
    clock.wait_if_the_time_is_in(words, lab.observer.clock())
    second = {case: trial for share in lab.pool.map(run_share, benches) for case, trial in share.items()}
    return [history._replace(repeats=(second[history.case.id],)) for history in histories]


def _aim(lab: Lab, bench: Bench, history: History, kind: Kind) -> list[Attempt]:
    """One kind of fault, at each statement where it can do something."""
    attempts: list[Attempt] = []
    planned, passed_over = history.plan.outcome.by_number, 0
    numbering = Numbering(history.plan.outcome)
    for statement in filter(kind.aims_at, planned.values()):
        if sum(attempt.trial.outcome.ended is Ending.TIMED_OUT for attempt in attempts) >= MAX_TIMEOUTS:
            break
        if statement.number <= passed_over:
            continue
        if kind.can_be_held:
            # Up to the statement that a held fault disturbs, every other trial would be the same.
            held = _attempt(lab, bench, history, Fault(kind, statement, held=True), numbering)
            attempts.append(_trimmed(held, planned))
            if held.hit is None:
                break
            passed_over = held.hit
        if (target := planned.get(max(passed_over, statement.number))) and kind.aims_at(target):
            attempts.append(_trimmed(_attempt(lab, bench, history, Fault(kind, target), numbering), planned))
    return attempts


def _replay(lab: Lab, history: History, name: Faulted) -> Attempt:
    clean, kind = history.plan.outcome, name.kind
    if reason := kind.lacking():
        raise CannotRun(f"--only: the {kind.name} fault can't be run: {reason}")
    if not kind.is_asked_for(lab.suite.program):
        raise CannotRun(f'--only: the {kind.name} fault needs "{kind.key}" in the suite')
    if name.statement > clean.statement_count:
        raise CannotRun(
            f"--only: there is no statement {name.statement}; this case runs {clean.statement_count}"
        )
    if not (target := clean.by_number.get(name.statement)):
        raise CannotRun(
            f"--only: statement {name.statement} lies deep in an executemany; try one of its first rows"
        )
    if not kind.can_hit(target):
        raise CannotRun(f"--only: no {kind.name} is aimed at {target.sql[:40]}; try another fault")
    fault = Fault(kind, target, name.held)
    return _attempt(lab, lab.pool.benches[0], history, fault, Numbering(clean), is_explained=True)


def _attempt(
    lab: Lab, bench: Bench, history: History, fault: Fault, numbering: Numbering, is_explained: bool = False
) -> Attempt:
    call = Call(history.case.arguments, fault, is_explained=is_explained)
    trial = lab.run(bench, name_of(history.case, fault), call)
    outcome, plan = trial.outcome, history.plan
    disturbed = _disturbed(trial, plan)
    hit: int | None = disturbed[0] if disturbed else fault.target.number
    as_if_clean = outcome.fault_fired and trial.outline == plan.outline
    if fault.kind.can_be_held and as_if_clean and not disturbed:
        hit = None
    under_fault = [s.number for s in outcome.statements if s.under_fault and not s.is_inner_row]
    spared = tuple(number for number in under_fault if hit is None or number < hit)
    outcome = numbering.applied_to(outcome, hit) if hit else outcome
    return Attempt(fault, trial._replace(outcome=outcome), hit, spared)


def _disturbed(trial: Trial, plan: Trial) -> list[int]:
    """The numbers of the statements that failed because of the fault."""
    errors = {s.number: s.error for s in plan.outcome.statements if s.error}
    failures = [s for s in trial.outcome.statements if s.under_fault and s.error]
    failures = [s for s in failures if s.number <= plan.outcome.statement_count]
    # A statement that fails in the clean run too was not disturbed, but may have lifted the fault.
    disturbed = [s for s in failures if s.error != errors.get(s.number)]
    return [statement.number for statement in disturbed + failures[HELD_FAILURES - 1 :]]


def _trimmed(attempt: Attempt, planned: Mapping[int, Statement]) -> Attempt:
    """With only the steps that a finding counts or shows. Every trace would need the square of the memory."""
    trial = attempt.trial
    statements = trial.outcome.statements
    failed = [s for s in statements if attempt.hit and s.number >= attempt.hit and s.under_fault and s.error]
    shown = [*commits_to_blame(statements, trial.state), *failed[:1], *trial.outcome.outside_calls]
    shown += neighbours_of_escapes(trial)
    by_position = {s.position: planned[s.number] if s == planned.get(s.number) else s for s in shown}
    kept = tuple(by_position[position] for position in sorted(by_position))
    return attempt._replace(trial=trial._replace(outcome=trial.outcome._replace(statements=kept)))
