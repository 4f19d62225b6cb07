"""What the races gate runs: both serial orders, then schedules with more and more preemptions."""

import functools
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from effectgate.gates.schedules import MAX_PREEMPTIONS, Steps, step_of, unplayed
from effectgate.gates.sweep import clean_run
from effectgate.judge.blame import trouble_with, unjudgeable
from effectgate.judge.claims import Claim, Claims
from effectgate.judge.races import SerialRuns, doubts_about_serial, findings_in
from effectgate.model.errors import Cause, because
from effectgate.model.history import Pair, Play, RaceHistory
from effectgate.model.outcome import Ending, Outcome
from effectgate.model.policy import Policy
from effectgate.model.state import UNCHANGED
from effectgate.model.trial import Schedule, Trial
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
from effectgate.worker.protocol import Call, Go

MAX_SCHEDULES = 10_000
MAX_TURNS = 400
CONFIRMATIONS = 2
BOUND = f"races: the search covers two callers and up to {MAX_PREEMPTIONS} preemptions"


class Search(NamedTuple):
    runner: Runner
    policy: Policy
    claims: Claims
    excused: Mapping[str, set[Claim]]  # by case: what it may claim after a lock, without being judged

    def run(self, pair: Pair) -> tuple[RaceHistory, SerialRuns]:
        """Search until a schedule gives a new finding or can't be judged, or until the bound is reached."""
        history = self._begun(pair)
        played = {play.schedule: _steps(play) for play in history.serial}
        shapes = [self.runner.start.tables, *(each.clean.state.tables for each in pair.alone)]
        tables = {part.name for some in shapes for part, table in some.items() if table.ordinary}
        history, serial_runs = self._confirmed(history, self._serial_runs(history), history.serial)
        while not self._is_decided(history, serial_runs) and (schedules := unplayed(played, tables)):
            room = MAX_SCHEDULES - len(played)
            suspects, steps = self._play_level(history.pair, schedules[:room], serial_runs)
            played |= steps
            stopped_at = MAX_SCHEDULES if len(schedules) > room else None
            history = history._replace(trials=history.trials + len(steps), stopped_at=stopped_at)
            history, serial_runs = self._confirmed(history, serial_runs, suspects)
        return history, serial_runs

    def replay(self, pair: Pair, schedule: Schedule) -> tuple[RaceHistory, SerialRuns]:
        history = self._begun(pair)
        serial_runs = self._serial_runs(history)
        if doubts_about_serial(history, serial_runs, self.policy):
            return history, serial_runs
        play = _play(self.runner, history.pair, self.runner.pool.slots[0], schedule)
        history = history._replace(trials=history.trials + 1)
        history, serial_runs = self._confirmed(history, serial_runs, [play])
        return history._replace(plays=(play,)), serial_runs

    def _serial_runs(self, history: RaceHistory) -> SerialRuns:
        return SerialRuns(history, self.claims, self.excused)

    def _is_decided(self, history: RaceHistory, serial_runs: SerialRuns) -> bool:
        if history.stopped_at is not None or any(map(_is_troubled, history.plays)):
            return True
        if doubts_about_serial(history, serial_runs, self.policy):
            return True
        return not all(is_listed for _, is_listed in findings_in(history, serial_runs, self.policy))

    def _confirmed(
        self, history: RaceHistory, serial_runs: SerialRuns, plays: Sequence[Play]
    ) -> tuple[RaceHistory, SerialRuns]:
        """Repeat the serial runs, which may show that a value varies. Keep the plays that still fail."""
        suspects = list(filter(serial_runs.is_suspect, plays))
        for _ in range(CONFIRMATIONS):
            if all(map(_is_troubled, suspects)) or any(map(_is_troubled, history.serial)):
                break
            history = self._with_serial_runs(self._with_runs_alone(history))
            serial_runs = self._serial_runs(history)
            suspects = list(filter(serial_runs.is_suspect, suspects))
        return history._replace(plays=(*history.plays, *suspects)), serial_runs

    def _begun(self, pair: Pair) -> RaceHistory:
        """Start a pair's history with the serial runs, which every schedule is compared with."""
        history = RaceHistory(pair, serial=())
        if self.runner.program.before:
            runs = self._run_alone(pair, [0, 1, 0, 1], slowly=False)
            a, b = (h._replace(clean=runs[n], repeats=(runs[n + 2],)) for n, h in enumerate(pair.alone))
            unpaired = tuple(each.clean for each in pair.alone)
            history = history._replace(pair=Pair((a, b), unpaired), trials=len(runs))
            history = self._with_serial_runs(history)  # twice, to show what "before" writes anew
        return self._with_serial_runs(history)

    def _with_runs_alone(self, history: RaceHistory) -> RaceHistory:
        pair = history.pair
        runs = self._run_alone(pair, [order.first for order in pair.orders], slowly=True)
        alone = [each.with_repeat(run) for each, run in zip(pair.alone, runs)]
        pair = pair._replace(alone=(alone[0], alone[-1]))
        return history._replace(pair=pair, trials=history.trials + len(runs))

    def _run_alone(self, pair: Pair, callers: Sequence[int], slowly: bool) -> list[Trial]:
        def run(slot: Slot, caller: int) -> Trial:
            runner = self.runner._replace(caller=caller) if self.runner.program.before else self.runner
            return clean_run(runner, slot, pair.alone[caller], slowly)

        return self.runner.pool.map(run, callers)

    def _with_serial_runs(self, history: RaceHistory) -> RaceHistory:
        runner, pair = self.runner, history.pair
        plays = runner.pool.map(functools.partial(_play, runner, pair), pair.orders, _is_troubled)
        return history._replace(serial=(*history.serial, *plays), trials=history.trials + len(plays))

    def _play_level(
        self, pair: Pair, schedules: Sequence[Schedule], serial_runs: SerialRuns
    ) -> tuple[list[Play], dict[Schedule, Steps]]:
        """Return the plays that may have failed, and the steps of every play for the next level."""

        def play_one(slot: Slot, schedule: Schedule) -> tuple[Play | None, Steps]:
            play = _play(self.runner, pair, slot, schedule)
            return play if serial_runs.is_suspect(play) else None, _steps(play)

        done = self.runner.pool.map(play_one, schedules, lambda one: bool(one[0] and one[0].trouble))
        return [play for play, _ in done if play], {s: steps for s, (_, steps) in zip(schedules, done)}


def _is_troubled(play: Play) -> bool:
    return play.trouble is not None


def _steps(play: Play) -> Steps:
    return [step_of(caller, statement) for caller, statement in play.steps]


def _play(runner: Runner, pair: Pair, slot: Slot, schedule: Schedule) -> Play:
    """Run one schedule. It is no preemption when a caller ends or meets a lock, and so loses its turn."""
    calls = [Call(case.arguments, takes_turns=True, waits=True) for case in pair.cases]
    ready = runner.get_ready_for(slot, calls)
    deadline = time.monotonic() + 2 * runner.workspace.timeout
    order: list[int] = []
    ended: dict[int, Outcome] = {}
    caller, trouble = schedule.first, None
    for _ in range(MAX_TURNS):
        length = sys.maxsize if ended else _turn_length(pair, schedule, caller, len(order))
        answer = ready.workers[caller].ask(Go(length), runner.workspace.timeout)
        if isinstance(answer, Outcome):
            ended[caller], count, trouble = answer, answer.statement_count, trouble_with(answer, UNCHANGED)
        else:
            count = answer.statements_run
        order += [caller] * (count - order.count(caller))
        if trouble or len(ended) == 2 or time.monotonic() > deadline:
            break
        if 1 - caller not in ended:
            caller = 1 - caller
    if len(ended) < 2:
        slot.close()
        trouble = trouble or because(Cause.ENDLESS_RETRIES)
    outcomes = [ended.get(caller, Outcome(Ending.KILLED)) for caller in (0, 1)]
    state = runner.look(slot, ready)
    runner.finish(pair.name_of(schedule), slot)
    trouble = trouble or unjudgeable(outcomes[0], state)
    return Play(schedule, tuple(order), outcomes, state, trouble, runner.reader.clock())


def _turn_length(pair: Pair, schedule: Schedule, caller: int, steps_so_far: int) -> int:
    if not schedule.preemptions:
        return sys.maxsize
    # A caller that runs far longer than it does alone is polling for the other.
    patience = 20 + 2 * pair.alone[caller].clean.outcome.statement_count
    return min([patience, *(point - steps_so_far for point in schedule.preemptions if point > steps_so_far)])
