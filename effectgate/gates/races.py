"""What the races gate runs: both serial orders, then schedules with more and more preemptions."""

import functools
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from effectgate.gates.schedules import MAX_PREEMPTIONS, Steps, step_of, unplayed
from effectgate.gates.sweep import clean_run
from effectgate.judge.baseline import Claim, Claims
from effectgate.judge.blame import trouble_with, unjudgeable
from effectgate.judge.races import RaceJudge, SerialRuns
from effectgate.model import errors, finding, outcome, trial
from effectgate.model.history import Pair, Play, RaceHistory
from effectgate.model.policy import Policy
from effectgate.model.state import UNCHANGED
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
from effectgate.worker.protocol import Call, Go

MAX_SCHEDULES = 10_000
MAX_TURNS = 400
CONFIRMATIONS = 2
BOUND = f"races: the search covers two callers and up to {MAX_PREEMPTIONS} preemptions"

Excused = Mapping[str, set[Claim]]


class Search:
    """The search for one pair. `excused` says what each case may claim after a lock, without being judged."""

    def __init__(self, runner: Runner, policy: Policy, claims: Claims, excused: Excused, pair: Pair) -> None:
        """Begin with the serial runs, which every schedule is compared with."""
        self.runner, self.policy, self.claims, self.excused = runner, policy, claims, excused
        self.history = RaceHistory(pair, serial=())
        if runner.program.before:
            runs = self._run_alone([0, 1, 0, 1], slowly=False)
            a, b = (h._replace(clean=runs[n], repeats=(runs[n + 2],)) for n, h in enumerate(pair.alone))
            self._add(len(runs), pair=Pair((a, b), unpaired=tuple(each.clean for each in pair.alone)))
            self._run_both_orders()  # twice, to show what "before" writes anew
        self._run_both_orders()

    @property
    def judge(self) -> RaceJudge:
        return RaceJudge(self.history, self.serial_runs, self.policy)

    def run(self) -> finding.Judgement:
        """Search until a schedule gives a new finding or can't be judged, or until the bound is reached."""
        played = {play.schedule: _steps(play) for play in self.history.serial}
        shapes = [self.runner.start.tables, *(each.clean.state.tables for each in self.history.pair.alone)]
        tables = {part.name for some in shapes for part, table in some.items() if table.ordinary}
        self._confirm(self.history.serial)
        while not self._is_decided() and (schedules := unplayed(played, tables)):
            room = MAX_SCHEDULES - len(played)
            done = self.runner.pool.map(self._try, schedules[:room], lambda d: bool(d[0] and d[0].trouble))
            played |= {schedule: steps for schedule, (_, steps) in zip(schedules, done)}
            self._add(len(done), stopped_at=MAX_SCHEDULES if len(schedules) > room else None)
            self._confirm([play for play, _ in done if play])
        return self.judge.judgement()

    def replay(self, name: trial.Raced) -> finding.Judgement:
        if self.judge.doubts_about_serial():
            return self.judge.judgement()
        play = _play(self.runner, self.history.pair, self.runner.pool.slots[0], name.schedule)
        self._confirm([play])
        self._add(1, plays=(play,))
        return self.judge.judgement()._replace(replay=finding.Overlap(name, play))

    def _add(self, trials: int, **changes: Any) -> None:
        self.history = self.history._replace(trials=self.history.trials + trials, **changes)

    def _try(self, slot: Slot, schedule: trial.Schedule) -> tuple[Play | None, Steps]:
        """Return the play if it may have failed, and its steps for the next level."""
        play = _play(self.runner, self.history.pair, slot, schedule)
        return play if self.serial_runs.is_suspect(play) else None, _steps(play)

    def _is_decided(self) -> bool:
        if self.history.stopped_at is not None or any(map(_is_troubled, self.history.plays)):
            return True
        return bool(self.judge.doubts_about_serial()) or not all(known for _, known in self.judge.findings())

    def _confirm(self, plays: Sequence[Play]) -> None:
        """Repeat the serial runs, which may show that a value varies. Keep the plays that still fail."""
        suspects = list(filter(self.serial_runs.is_suspect, plays))
        for _ in range(CONFIRMATIONS):
            if all(map(_is_troubled, suspects)) or any(map(_is_troubled, self.history.serial)):
                break
            pair = self.history.pair
            runs = self._run_alone([order.first for order in pair.orders], slowly=True)
            alone = [each.with_repeat(run) for each, run in zip(pair.alone, runs)]
            self._add(len(runs), pair=pair._replace(alone=(alone[0], alone[-1])))
            self._run_both_orders()
            suspects = list(filter(self.serial_runs.is_suspect, suspects))
        self._add(0, plays=(*self.history.plays, *suspects))

    def _run_alone(self, callers: Sequence[int], slowly: bool) -> list[trial.Trial]:
        def run(slot: Slot, caller: int) -> trial.Trial:
            runner = self.runner._replace(caller=caller) if self.runner.program.before else self.runner
            return clean_run(runner, slot, self.history.pair.alone[caller], slowly)

        return self.runner.pool.map(run, callers)

    def _run_both_orders(self) -> None:
        runner, pair = self.runner, self.history.pair
        plays = runner.pool.map(functools.partial(_play, runner, pair), pair.orders, _is_troubled)
        self._add(len(plays), serial=(*self.history.serial, *plays))
        self.serial_runs = SerialRuns(self.history, self.claims, self.excused)


def _is_troubled(play: Play) -> bool:
    return play.trouble is not None


def _steps(play: Play) -> Steps:
    return [step_of(caller, statement) for caller, statement in play.steps]


def _play(runner: Runner, pair: Pair, slot: Slot, schedule: trial.Schedule) -> Play:
    """Run one schedule. It is no preemption when a caller ends or meets a lock, and so loses its turn."""
    calls = [Call(case.arguments, takes_turns=True, waits=True) for case in pair.cases]
    ready = runner.get_ready_for(slot, calls)
    deadline = time.monotonic() + 2 * runner.workspace.timeout
    order: list[int] = []
    ended: dict[int, outcome.Outcome] = {}
    caller, trouble = schedule.first, None
    for _ in range(MAX_TURNS):
        length = sys.maxsize if ended else _turn_length(pair, schedule, caller, len(order))
        answer = ready.workers[caller].ask(Go(length), runner.workspace.timeout)
        if isinstance(answer, outcome.Outcome):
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
        trouble = trouble or errors.because(errors.Cause.ENDLESS_RETRIES)
    outcomes = [ended.get(caller, outcome.Outcome(outcome.Ending.KILLED)) for caller in (0, 1)]
    state = runner.look(slot, ready)
    runner.finish(pair.name_of(schedule), slot)
    trouble = trouble or unjudgeable(outcomes[0], state)
    return Play(schedule, tuple(order), outcomes, state, trouble, runner.reader.clock())


def _turn_length(pair: Pair, schedule: trial.Schedule, caller: int, steps_so_far: int) -> int:
    if not schedule.preemptions:
        return sys.maxsize
    # A caller that runs far longer than it does alone is polling for the other.
    patience = 20 + 2 * pair.alone[caller].clean.outcome.statement_count
    return min([patience, *(point - steps_so_far for point in schedule.preemptions if point > steps_so_far)])
