"""What the faults gate runs: clean runs, each fault at each statement, and clean runs again."""

import math
import threading
from collections.abc import Callable, Sequence, Set
from itertools import chain
from typing import Any

from effectgate.gates.targets import FaultRunner
from effectgate.judge import fault_trial, replies
from effectgate.judge.baseline import Baseline, doubts_about, learn, relearn
from effectgate.model.errors import CannotRun
from effectgate.model.faults import KILL, KINDS, Kind
from effectgate.model.history import Attempt, History
from effectgate.model.policy import Policy
from effectgate.model.trial import Clean, Faulted, Trial
from effectgate.model.words import blurred, words_in
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
from effectgate.worker.faults.injections import LACKING
from effectgate.worker.protocol import Call
from effectgate.worker.sql.log import MAX_RECORDED_STATEMENTS

MAX_TRIALS = 100_000
CONFIRMATIONS = 6  # so that even a coin toss in the code rarely passes for a finding
# A retry or a second caller takes time. One slow clean run shows which values measure a duration.
SLOWED_BY = 0.06

Cases = Sequence[History]
Swept = tuple[History, Baseline]
Judge = Callable[[History, Baseline], object]  # gets each case as soon as it is swept


def sweep(runner: Runner, chosen: Cases, examples: Cases, policy: Policy, judge: Judge) -> dict[str, History]:
    """Add this gate's trials to the chosen cases. The `examples` only show a success or a rejection."""
    kinds, only = [kind for kind in policy.faults_to_run if kind.name not in LACKING], policy.only
    if policy.is_retried and runner.start.changes_with_each_import:
        problem = 'each import changes the database anew; move that to "setup", or use "ignore"'
        raise CannotRun(f'"retried" needs a second import, and {problem}')
    _refuse_if_too_large(chosen, kinds, replaying=only is not None)
    # With `success` in the suite, nothing is learned from repeating an example.
    repeated, rest = ([*chosen], examples) if policy.success else ([*chosen, *examples], ())
    killed = chosen if KILL in kinds and not policy.is_retried else ()
    histories = _with_second_clean_runs(runner, repeated, {history.case.id for history in killed})
    baseline = learn([*histories, *rest])
    sound = [h for h in histories[: len(chosen)] if not doubts_about(h, baseline, policy)]
    made: dict[str, list[list[Attempt]]] = {history.case.id: [] for history in sound}
    counting = threading.Lock()
    # Each share of a case needs a trunk of its own, so there are only as many as keep the jobs busy.
    columns = list(dict.fromkeys(kind.column for kind in kinds))
    count = 1 if only else max(min(math.ceil(runner.pool.jobs / max(len(sound), 1)), len(columns)), 1)
    shares = [[kind for kind in kinds if kind.column in columns[n::count]] for n in range(count)]

    def work(slot: Slot, task: tuple[History, list[Kind]]) -> History | None:
        """The last slot to finish a share of a case also finishes the case, while the others go on."""
        history, share = task
        faults = FaultRunner(runner, slot, history, fault_trial.TrialJudge(history, baseline, policy), policy)
        if only:
            attempts = [faults.replay(only)] if isinstance(only, Faulted) else []
        else:
            attempts = faults.each(share)
        with counting:
            (done := made[history.case.id]).append(attempts)
            if len(done) < len(shares):
                return None
        history = history._replace(attempts=sorted(chain(*done), key=lambda a: KINDS.index(a.fault.kind)))
        judge(*(confirmed := _confirmed(runner, slot, history, baseline, policy)))
        return confirmed[0]

    sound.sort(key=lambda history: -history.plan.outcome.targets)  # or one slot may be left with a long one
    swept = runner.pool.map(work, [(history, share) for history in sound for share in shares])
    # A clock may have ticked meanwhile, and the other cases' replies are compared with those of every trial.
    others = [history for history in histories if history.case.id not in made]
    others = runner.pool.map(lambda slot, h: h.with_repeat(clean_run(runner, slot, h)), others)
    return {history.case.id: history for history in (*histories, *rest, *swept, *others) if history}


def _confirmed(runner: Runner, slot: Slot, history: History, baseline: Baseline, policy: Policy) -> Swept:
    """Add clean runs if a finding needs them. A clock may have ticked during the sweep, say."""
    if not history.attempts or not _is_in_question(history, baseline := relearn(baseline, history), policy):
        return history, baseline
    baseline = relearn(baseline, history := history.with_repeat(clean_run(runner, slot, history)))
    if not _is_in_question(history, baseline, policy):
        return history, baseline
    # A seed makes a random id look fixed, and a retry may draw another. So first try to do without the seed.
    is_seeded = history.clean.outcome.drew_from_a_seed and not doubts_about(history, baseline, policy)
    for unseeded in (True, False) if is_seeded else (False,):
        more = tuple(clean_run(runner, slot, history, not n, unseeded=unseeded) for n in range(CONFIRMATIONS))
        confirmed = history._replace(repeats=more if unseeded else (*history.repeats, *more))
        if not doubts_about(confirmed, learned := relearn(baseline, confirmed), policy):
            break
    return confirmed, learned


def _is_in_question(history: History, baseline: Baseline, policy: Policy) -> bool:
    """Whether a trial has failed in a way that more clean runs might excuse.

    None can excuse a state that the second clean run went through, and did not end in.
    """
    judge, plan = fault_trial.TrialJudge(history, baseline, policy), history.plan
    proven = set(map(judge.masks.key, plan.on_the_way.values())) - {judge.masks.key(plan.state), frozenset()}
    judged = [(judge.of(each).judgement(each), each.trial.state) for each in history.attempts or ()]
    failed = [(each.claim, state) for each, state in judged if each.verdicts or each.hangs_on_the_claim]
    return any(claim is None or judge.masks.key(state) not in proven for claim, state in failed)


def _refuse_if_too_large(chosen: Cases, kinds: Sequence[Kind], replaying: bool) -> None:
    counts = {history.case.id: history.clean.outcome.targets for history in chosen}
    trials = sum(counts.values()) * sum(1 + kind.can_be_held for kind in kinds)
    if (trials > MAX_TRIALS and not replaying) or any(n > MAX_RECORDED_STATEMENTS for n in counts.values()):
        largest = max(counts, key=lambda name: counts[name])
        remedy = f"{largest} runs {counts[largest]:,} statements; shrink it, or use --gate effects"
        raise CannotRun(f"the sweep could take {trials:,} trials, and the limit is {MAX_TRIALS:,}; {remedy}")


def clean_run(runner: Runner, slot: Slot, history: History, slow: bool = False, **options: Any) -> Trial:
    """`options` are those of a `Call`."""
    case, pause = history.case, slow * SLOWED_BY / max(history.clean.outcome.statement_count, 1)
    return runner.run(slot, Clean(case.id), Call(case.arguments, pause=pause, **options))


def _with_second_clean_runs(runner: Runner, histories: Cases, killed: Set[str]) -> list[History]:
    """Run each case again in another slot, to show values that depend on the folder or the import."""
    slots = runner.pool.slots

    def stops(history: History) -> frozenset[int]:
        """For the `killed` cases, this run also shows what a kill at each statement would leave."""
        statements = history.clean.outcome.statements if history.case.id in killed else ()
        return frozenset(statement.number for statement in filter(KILL.aims_at, statements))

    def run_share(_: Slot, slot: Slot) -> dict[str, Trial]:
        share = [history for history in histories if (history.clean.slot + 1) % len(slots) == slot.index]
        return {history.case.id: clean_run(runner, slot, history, stops=stops(history)) for history in share}

    def written(trial: Trial) -> set[str]:
        changes = trial.state.changes.values()
        rows = [blurred(row, change.table, trial.clock) for change in changes for row in change.added.rows]
        rows.append(tuple(replies.leaves(trial.outcome.reading.value).values()))
        return words_in(cell for row in rows for cell in row)

    runner.reader.wait_if_the_time_is_in([word for history in histories for word in written(history.clean)])
    second = {case: trial for share in runner.pool.map(run_share, slots) for case, trial in share.items()}
    return [history._replace(repeats=(second[history.case.id],)) for history in histories]
