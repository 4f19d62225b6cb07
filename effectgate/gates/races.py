"""What the races gate runs: both serial orders, then schedules with more and more preemptions."""

import sys
import time
from collections.abc import Sequence

from effectgate.gates.schedules import MAX_PREEMPTIONS, Steps, next_schedules, only_reads
from effectgate.judging.blame import unjudgeable
from effectgate.judging.claims import Claims
from effectgate.judging.history import Pair, Play, RaceHistory
from effectgate.judging.races import Standard, doubt_about_serial, standard_for, verdict_on
from effectgate.state.values import UNCHANGED
from effectgate.trials.benches import Bench
from effectgate.trials.lab import Lab
from effectgate.trials.names import Schedule
from effectgate.worker.messages import Call, Ending, Go, Outcome

MAX_SCHEDULES = 10_000
MAX_TURNS = 400
CONFIRMATIONS = 2
BOUND = f"races: the search covers two callers and up to {MAX_PREEMPTIONS} preemptions"


def search(lab: Lab, pair: Pair, claims: Claims) -> RaceHistory:
    """Go on until a schedule fails or can't be judged, or the bound is reached."""
    history = _with_serial_runs(lab, RaceHistory(pair, serial=()))
    history = history._replace(plays=history.serial)
    steps = [(play.schedule, _steps(play)) for play in history.plays]
    seen: set[object] = set()
    tried = len(steps)
    for _ in range(MAX_PREEMPTIONS):
        history = _confirmed(lab, history, claims)
        if _is_decided(lab, history, claims):
            return history
        schedules = next_schedules(steps, seen)
        standard = standard_for(pair, history.serial, claims)
        plays, steps = _play_level(lab, pair, schedules[: MAX_SCHEDULES - tried], standard)
        tried += len(schedules)
        stopped_at = MAX_SCHEDULES if tried > MAX_SCHEDULES else None
        history = history._replace(plays=plays, trials=history.trials + len(plays), stopped_at=stopped_at)
    return _confirmed(lab, history, claims)


def replay(lab: Lab, pair: Pair, claims: Claims, schedule: Schedule) -> RaceHistory:
    history = _with_serial_runs(lab, RaceHistory(pair, serial=()))
    if doubt_about_serial(pair, history.serial, lab.suite):
        return history
    play = _play(lab, lab.pool.benches[0], pair, schedule)
    return _confirmed(lab, history._replace(plays=(play,), trials=history.trials + 1), claims)


def _is_decided(lab: Lab, history: RaceHistory, claims: Claims) -> bool:
    if history.stopped_at is not None or not history.plays or history.plays[-1].trouble:
        return True
    return bool(doubt_about_serial(history.pair, history.serial, lab.suite)) or _fails(history, claims)


def _fails(history: RaceHistory, claims: Claims) -> bool:
    standard = standard_for(history.pair, history.serial, claims)
    return any(verdict_on(play, standard) for play in history.plays)


def _confirmed(lab: Lab, history: RaceHistory, claims: Claims) -> RaceHistory:
    """A clock or a token may differ from the serial runs so far, so a failure needs new ones."""
    for _ in range(CONFIRMATIONS):
        if doubt_about_serial(history.pair, history.serial, lab.suite) or not _fails(history, claims):
            break
        history = _with_serial_runs(lab, history)
    return history


def _with_serial_runs(lab: Lab, history: RaceHistory) -> RaceHistory:
    pair = history.pair
    plays = lab.pool.map(lambda bench, order: _play(lab, bench, pair, order), pair.orders, _is_troubled)
    return history._replace(serial=(*history.serial, *plays), trials=history.trials + len(plays))


def _is_troubled(play: Play) -> bool:
    return play.trouble is not None


def _play_level(
    lab: Lab, pair: Pair, schedules: Sequence[Schedule], standard: Standard
) -> tuple[tuple[Play, ...], list[tuple[Schedule, Steps]]]:
    """The plays, and their steps for the next level. To save memory, one that passes loses its trace."""

    def play_one(bench: Bench, schedule: Schedule) -> tuple[Play, Steps]:
        play = _play(lab, bench, pair, schedule)
        bare = play._replace(outcomes=[outcome._replace(statements=()) for outcome in play.outcomes])
        return play if verdict_on(play, standard) else bare, _steps(play)

    done = lab.pool.map(play_one, schedules, lambda one: _is_troubled(one[0]))
    return tuple(play for play, _ in done), [(play.schedule, steps) for play, steps in done]


def _steps(play: Play) -> Steps:
    return [(caller, statement is not None and only_reads(statement)) for caller, statement in play.steps]


def _play(lab: Lab, bench: Bench, pair: Pair, schedule: Schedule) -> Play:
    """Run one schedule. A caller gives up its turn for free when it ends or meets a lock."""
    lineup = lab.line_up(bench, [Call(case.arguments, takes_turns=True) for case in pair.cases])
    deadline = time.monotonic() + 2 * lab.timeout
    order: list[int] = []
    ended: dict[int, Outcome] = {}
    caller, trouble = schedule.first, None
    for _ in range(MAX_TURNS):
        length = sys.maxsize if ended else _turn_length(pair, schedule, caller, len(order))
        answer = lineup.hosts[caller].ask(Go(length), lab.timeout)
        if isinstance(answer, Outcome):
            ended[caller], count, trouble = answer, answer.statement_count, _trouble_with(answer)
        else:
            count = answer.detail
        order += [caller] * (count - order.count(caller))
        if trouble or len(ended) == 2 or time.monotonic() > deadline:
            break
        if 1 - caller not in ended:
            caller = 1 - caller
    if len(ended) < 2:
        bench.close()
        trouble = trouble or "the callers keep retrying; roll back before a retry, or bound the retries"
    outcomes = [ended.get(caller, Outcome(Ending.KILLED)) for caller in (0, 1)]
    state = lab.look(bench, pair.name_of(schedule), lineup)
    return Play(schedule, tuple(order), outcomes, state, trouble or unjudgeable(outcomes[0], state))


def _trouble_with(outcome: Outcome) -> str | None:
    if outcome.ended is Ending.DIED:
        return f"a caller died with status {outcome.exit_status}; let it raise"
    return unjudgeable(outcome, UNCHANGED)


def _turn_length(pair: Pair, schedule: Schedule, caller: int, steps_so_far: int) -> int:
    if not schedule.preemptions:
        return sys.maxsize
    # A caller that runs far longer than it does alone is polling for the other.
    patience = 20 + 2 * pair.alone[caller].outcome.statement_count
    return min([patience, *(point - steps_so_far for point in schedule.preemptions if point > steps_so_far)])
