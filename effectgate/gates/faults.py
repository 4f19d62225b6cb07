"""What the faults gate runs: clean runs, each fault at each statement, and clean runs again."""

from collections.abc import Sequence

from effectgate.errors import CannotRun
from effectgate.gates.numbering import renumbered
from effectgate.judging.blame import commits_to_blame
from effectgate.judging.faults import rule_on
from effectgate.judging.history import Attempt, History, name_of
from effectgate.judging.replies import leaves
from effectgate.judging.standards import doubts_about, learn
from effectgate.state.words import blurred, words_in
from effectgate.trials import clock
from effectgate.trials.benches import Bench
from effectgate.trials.lab import Lab
from effectgate.trials.names import Clean, Faulted, Raced, TrialName
from effectgate.trials.values import Trial
from effectgate.worker.faults import HELD_FAILURES, KINDS, Fault, Kind
from effectgate.worker.log import MAX_RECORDED_STATEMENTS
from effectgate.worker.messages import Call, Ending

MAX_TRIALS = 100_000
MAX_TIMEOUTS = 3
CONFIRMATIONS = 6  # so that even a coin toss in the code rarely passes for a finding
# A retry or a second caller takes time. One slow clean run shows a value that only measures that.
SLOWED_BY = 0.06


def notes() -> list[str]:
    return [f"the {kind.name} fault was not run: {reason}" for kind in KINDS if (reason := kind.lacking())]


def sweep(
    lab: Lab, chosen: Sequence[History], examples: Sequence[History], only: TrialName | None
) -> list[History]:
    """Add this gate's trials to the chosen cases, then to those that only show a success or a refusal."""
    kinds = [kind for kind in KINDS if not kind.lacking()]
    _refuse_if_too_large(chosen, kinds, replaying=only is not None)
    # With `success` in the suite, nothing is learned from repeating an example.
    repeated, rest = ([*chosen], examples) if lab.suite.program.success else ([*chosen, *examples], ())
    histories = _with_second_clean_runs(lab, repeated)

    standards = learn([*histories, *rest], lab.suite)
    sound = [
        history for history in histories[: len(chosen)] if not doubts_about(history, standards, lab.suite)
    ]
    if isinstance(only, Faulted):
        attempts = {history.case.id: [_replay(lab, history, only)] for history in sound}
    else:
        attempts = {} if isinstance(only, Raced) else _attempts(lab, sound, kinds)
    histories = [
        h._replace(attempts=tuple(attempts[h.case.id])) if h.case.id in attempts else h for h in histories
    ]

    # A clock may have ticked since the first runs, so nothing is judged before new ones.
    histories = _with_repeats(lab, histories, [history for history in histories if history.attempts != ()])
    standards = learn([*histories, *rest], lab.suite)
    suspects = [h for h in histories if not all(rule_on(a, h, standards).passes for a in h.attempts or ())]
    histories = _with_repeats(lab, histories, suspects, slowly=True)
    return [*_with_repeats(lab, histories, suspects * (CONFIRMATIONS - 1)), *rest]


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


def _with_repeats(
    lab: Lab, histories: Sequence[History], again: Sequence[History], slowly: bool = False
) -> list[History]:
    """The histories, with one more clean run for each time that `again` lists one."""
    repeats = {history.case.id: list(history.repeats) for history in histories}
    for history, trial in zip(again, lab.pool.map(lambda bench, h: clean_run(lab, bench, h, slowly), again)):
        repeats[history.case.id].append(trial)
    return [history._replace(repeats=tuple(repeats[history.case.id])) for history in histories]


def _attempts(lab: Lab, histories: Sequence[History], kinds: Sequence[Kind]) -> dict[str, list[Attempt]]:
    tasks = [(history, kind) for history in histories for kind in kinds]
    attempts: dict[str, list[Attempt]] = {history.case.id: [] for history in histories}
    for (history, _), made in zip(tasks, lab.pool.map(lambda bench, task: _aim(lab, bench, *task), tasks)):
        attempts[history.case.id] += made
    return attempts


def _aim(lab: Lab, bench: Bench, history: History, kind: Kind) -> list[Attempt]:
    """One kind of fault, at each statement where it can do something."""
    attempts: list[Attempt] = []
    planned, passed_over = history.plan.outcome.by_number, 0
    for statement in filter(kind.aims_at, planned.values()):
        if sum(attempt.trial.outcome.ended is Ending.TIMED_OUT for attempt in attempts) >= MAX_TIMEOUTS:
            break
        if statement.number <= passed_over:
            continue
        if kind.can_be_held:
            # Up to the statement that a held fault disturbs, every other trial would be the same.
            held = _attempt(lab, bench, history, Fault(kind, statement, held=True))
            attempts.append(_trimmed(held))
            if held.hit is None:
                break
            passed_over = held.hit
        if (target := planned.get(max(passed_over, statement.number))) and kind.aims_at(target):
            attempts.append(_trimmed(_attempt(lab, bench, history, Fault(kind, target))))
    return attempts


def _replay(lab: Lab, history: History, name: Faulted) -> Attempt:
    clean, kind = history.plan.outcome, name.kind
    if reason := kind.lacking():
        raise CannotRun(f"--only: the {kind.name} fault can't be run: {reason}")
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
    return _attempt(lab, lab.pool.benches[0], history, Fault(kind, target, name.held), is_explained=True)


def _attempt(lab: Lab, bench: Bench, history: History, fault: Fault, is_explained: bool = False) -> Attempt:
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
    outcome = renumbered(outcome, plan.outcome, hit) if hit else outcome
    return Attempt(fault, trial._replace(outcome=outcome), hit, spared)


def _disturbed(trial: Trial, plan: Trial) -> list[int]:
    """The numbers of the statements that failed because of the fault."""
    errors = {s.number: s.error for s in plan.outcome.statements if s.error}
    failures = [s for s in trial.outcome.statements if s.under_fault and s.error]
    failures = [s for s in failures if s.number <= plan.outcome.statement_count]
    # A statement that fails in the clean run too was not disturbed, but may have lifted the fault.
    disturbed = [s for s in failures if s.error != errors.get(s.number)]
    return [statement.number for statement in disturbed + failures[HELD_FAILURES - 1 :]]


def _trimmed(attempt: Attempt) -> Attempt:
    """With only the statements that a finding shows. Every trace would need the square of the memory."""
    trial = attempt.trial
    statements = trial.outcome.statements
    failed = [s for s in statements if attempt.hit and s.number >= attempt.hit and s.under_fault and s.error]
    shown = (*commits_to_blame(statements, trial.state), *failed[:1])
    return attempt._replace(trial=trial._replace(outcome=trial.outcome._replace(statements=shown)))
