"""What the faults gate runs: clean runs, each fault at each statement, and clean runs again."""

import threading
from collections.abc import Callable, Sequence

from effectgate.gates.targets import FaultRunner
from effectgate.judge.baseline import Baseline, doubts_about, learn, relearn
from effectgate.judge.claims import Claims
from effectgate.judge.fault_trial import judge_trial
from effectgate.judge.replies import leaves
from effectgate.model.errors import CannotRun
from effectgate.model.history import Attempt, History
from effectgate.model.trial import EACH_IMPORT_WRITES, Clean, Faulted, Trial, TrialName
from effectgate.model.words import blurred, words_in
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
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
    runner: Runner,
    chosen: Sequence[History],
    examples: Sequence[History],
    only: TrialName | None,
    when_swept: Callable[[History, Baseline], object],
) -> list[History]:
    """Add this gate's trials to the chosen cases, then to those that only show a success or a refusal."""
    kinds = [kind for kind in KINDS if kind.is_asked_for(runner.suite.program) and not kind.lacking()]
    if runner.suite.program.retried and runner.start.changes_with_each_import:
        raise CannotRun(f'"retried" needs a second import, and {EACH_IMPORT_WRITES}')
    _refuse_if_too_large(chosen, kinds, replaying=only is not None)
    # With `success` in the suite, nothing is learned from repeating an example.
    repeated, rest = ([*chosen], examples) if runner.suite.program.success else ([*chosen, *examples], ())
    histories = _with_second_clean_runs(runner, repeated)
    baseline = learn([*histories, *rest], runner.suite)
    sound = [h for h in histories[: len(chosen)] if not doubts_about(h, baseline, runner.suite)]

    def finish(slot: Slot, history: History, attempts: Sequence[Attempt]) -> History:
        history, learned = _confirmed(runner, slot, history._replace(attempts=tuple(attempts)), baseline)
        when_swept(history, learned)
        return history

    if isinstance(only, Faulted):
        swept = [
            finish(
                runner.pool.slots[0], history, [FaultRunner(runner, history, baseline.claims).replay(only)]
            )
            for history in sound
        ]
    elif only:
        swept = [history._replace(attempts=()) for history in sound]
    else:
        swept = _sweep_each(runner, sound, kinds, baseline.claims, finish)
    done = {history.case.id: history for history in swept}
    # A clock may have ticked meanwhile, and their replies are compared with those of every trial.
    waiting = [history for history in histories if history.case.id not in done]
    done |= {h.case.id: h for h in runner.pool.map(lambda slot, h: _repeated(runner, slot, h), waiting)}
    return [*(done[history.case.id] for history in histories), *rest]


def _sweep_each(
    runner: Runner,
    histories: Sequence[History],
    kinds: Sequence[Kind],
    claims: Claims,
    finish: Callable[[Slot, History, Sequence[Attempt]], History],
) -> list[History]:
    """Whichever slot is the last to end a case's faults finishes that case, while the others go on."""
    made: dict[str, dict[Kind, list[Attempt]]] = {history.case.id: {} for history in histories}
    counting = threading.Lock()

    def work(slot: Slot, task: tuple[History, Kind]) -> History | None:
        history, kind = task
        attempts, by_kind = FaultRunner(runner, history, claims).each(slot, kind), made[history.case.id]
        with counting:
            by_kind[kind] = attempts
            if len(by_kind) < len(kinds):
                return None
        return finish(slot, history, [attempt for kind in kinds for attempt in by_kind[kind]])

    tasks = [(history, kind) for history in histories for kind in kinds]
    return [history for history in runner.pool.map(work, tasks) if history]


def _confirmed(runner: Runner, slot: Slot, history: History, baseline: Baseline) -> tuple[History, Baseline]:
    """A clock may have ticked since the first runs, so nothing is judged before new ones."""
    if not (attempts := history.attempts):
        return history, baseline
    history = _repeated(runner, slot, history)
    baseline = relearn(baseline, history, runner.suite)
    if all(judge_trial(attempt, history, baseline).passes for attempt in attempts):
        return history, baseline
    for number in range(CONFIRMATIONS):
        history = _repeated(runner, slot, history, slowly=number == 0)
    return history, relearn(baseline, history, runner.suite)


def _repeated(runner: Runner, slot: Slot, history: History, slowly: bool = False) -> History:
    return history.with_repeat(clean_run(runner, slot, history, slowly))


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


def clean_run(runner: Runner, slot: Slot, history: History, slowly: bool = False) -> Trial:
    pause = slowly * SLOWED_BY / max(history.clean.outcome.statement_count, 1)
    return runner.run(slot, Clean(history.case.id), Call(history.case.arguments, pause=pause))


def _with_second_clean_runs(runner: Runner, histories: Sequence[History]) -> list[History]:
    """On another slot, so that what varies with the folder or the import shows at any --jobs."""
    slots = runner.pool.slots

    def run_share(_: Slot, slot: Slot) -> dict[str, Trial]:
        share = [history for history in histories if (history.clean.slot + 1) % len(slots) == slot.index]
        return {history.case.id: clean_run(runner, slot, history) for history in share}

    def written(trial: Trial) -> set[str]:
        changes = trial.state.changes.values()
        rows = [blurred(row, change.table, trial.clock) for change in changes for row in change.added.rows]
        rows.append(tuple(leaves(trial.outcome.reading.value).values()))
        return words_in(cell for row in rows for cell in row)

    words = [word for history in histories for word in written(history.clean)]
    wait_if_the_time_is_in(words, runner.reader.clock())
    second = {case: trial for share in runner.pool.map(run_share, slots) for case, trial in share.items()}
    return [history._replace(repeats=(second[history.case.id],)) for history in histories]
