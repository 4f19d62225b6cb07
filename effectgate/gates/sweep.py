"""What the faults gate runs: clean runs, each fault at each statement, and clean runs again."""

import threading
from collections.abc import Callable, Sequence

from effectgate.gates.targets import Aim
from effectgate.judge.baseline import Standards, doubts_about, learn, relearn
from effectgate.judge.claims import Claims
from effectgate.judge.fault_trial import rule_on
from effectgate.judge.replies import leaves
from effectgate.model.errors import CannotRun
from effectgate.model.history import Attempt, History
from effectgate.model.trial import EACH_IMPORT_WRITES, Clean, Faulted, Trial, TrialName
from effectgate.model.words import blurred, words_in
from effectgate.runner.runner import Lab
from effectgate.runner.slots import Bench
from effectgate.runner.start import wait_if_the_time_is_in
from effectgate.worker.faults.injections import KINDS, Kind
from effectgate.worker.protocol import Call
from effectgate.worker.sql.log import MAX_RECORDED_STATEMENTS

MAX_TRIALS = 100_000
CONFIRMATIONS = 6  # so that even a coin toss in the code rarely passes for a finding
# A retry or a second caller takes time. One slow clean run shows a value that only measures that.
SLOWED_BY = 0.06


def notes_on_faults() -> list[str]:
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
    if lab.suite.program.retried and lab.start.changes_with_each_import:
        raise CannotRun(f'"retried" needs a second import, and {EACH_IMPORT_WRITES}')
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
        swept = [
            finish(lab.pool.benches[0], history, [Aim(lab, history, standards.claims).replay(only)])
            for history in sound
        ]
    elif only:
        swept = [history._replace(attempts=()) for history in sound]
    else:
        swept = _sweep_each(lab, sound, kinds, standards.claims, finish)
    done = {history.case.id: history for history in swept}
    # A clock may have ticked meanwhile, and their replies are compared with those of every trial.
    waiting = [history for history in histories if history.case.id not in done]
    done |= {h.case.id: h for h in lab.pool.map(lambda bench, h: _repeated(lab, bench, h), waiting)}
    return [*(done[history.case.id] for history in histories), *rest]


def _sweep_each(
    lab: Lab,
    histories: Sequence[History],
    kinds: Sequence[Kind],
    claims: Claims,
    finish: Callable[[Bench, History, Sequence[Attempt]], History],
) -> list[History]:
    """Whichever bench is the last to end a case's faults finishes that case, while the others go on."""
    made: dict[str, dict[Kind, list[Attempt]]] = {history.case.id: {} for history in histories}
    counting = threading.Lock()

    def work(bench: Bench, task: tuple[History, Kind]) -> History | None:
        history, kind = task
        attempts, by_kind = Aim(lab, history, claims).each(bench, kind), made[history.case.id]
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
    wait_if_the_time_is_in(words, lab.observer.clock())
    second = {case: trial for share in lab.pool.map(run_share, benches) for case, trial in share.items()}
    return [history._replace(repeats=(second[history.case.id],)) for history in histories]
