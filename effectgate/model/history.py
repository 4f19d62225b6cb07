"""What the faults and races gates ran, as values. Judging needs nothing else."""

from collections.abc import Sequence, Set
from itertools import count
from typing import NamedTuple

from effectgate.model import errors, faults, statement, words
from effectgate.model.case import Case
from effectgate.model.outcome import ANSWERS, Outcome
from effectgate.model.state import State
from effectgate.model.trial import Faulted, Raced, Schedule, Trial


class Run(NamedTuple):  # how one or two callers ended
    outcomes: Sequence[Outcome | None]  # by caller; None for one that took no part
    state: State

    @classmethod
    def of(cls, trial: Trial) -> "Run":
        return cls((trial.outcome,), trial.state)


class Attempt(NamedTuple):  # one trial under a fault
    fault: faults.Fault
    trial: Trial
    hit: int | None  # the statement that it disturbed
    spared: tuple[int, ...] = ()  # earlier statements that ran under the fault, and did not fail
    repeat: Trial | None = None  # if it kept only new, empty tables: the same call again, on those
    whole: Trial | None = None  # for a kill that was not run: the clean run that it was read from

    @property
    def has_answered(self) -> bool:
        return self.trial.outcome.ended in ANSWERS and not self.fault.kind.cuts_short


class History(NamedTuple):  # the trials of one case
    case: Case
    clean: Trial
    is_example: bool  # it passed the response gate, so it shows how a success or a rejection replies
    held: Set[str] = frozenset()  # words of the start
    repeats: tuple[Trial, ...] = ()  # further clean runs
    attempts: Sequence[Attempt] | None = None  # None if it was not swept

    @property
    def plan(self) -> Trial:
        """The second clean run, which faults are aimed by. The first has our extra reads in it."""
        return self.repeats[0]

    @property
    def clean_runs(self) -> tuple[Trial, ...]:
        return (self.clean, *self.repeats)

    def with_repeat(self, trial: Trial) -> "History":
        return self._replace(repeats=(*self.repeats, trial))

    @property
    def clock(self) -> words.Clock:
        return max(trial.clock for trial in self.clean_runs)


def name_of(case: Case, fault: faults.Fault) -> Faulted:
    return Faulted(case.id, fault.kind, fault.held, fault.target.number)


class Play(NamedTuple):  # one race: a run of both callers in the order of one schedule
    schedule: Schedule
    order: tuple[int, ...]  # the caller of each statement
    outcomes: Sequence[Outcome]  # by caller
    state: State
    trouble: errors.Doubt | None = None  # why it can't be judged
    clock: words.Clock = words.Clock()

    @property
    def run(self) -> Run:
        return Run(self.outcomes, self.state)

    @property
    def steps(self) -> list[tuple[int, statement.Statement | None]]:
        """Each caller in turn, with its statement if that was recorded."""
        statements = [map(outcome.by_number.get, count(1)) for outcome in self.outcomes]
        return [(caller, next(statements[caller])) for caller in self.order]


class Pair(NamedTuple):
    alone: tuple[History, History]  # for the clean runs of each
    # With "before", `alone` has runs in which it ran for both callers. In these it ran only once.
    unpaired: tuple[Trial, ...] = ()

    @property
    def cases(self) -> tuple[Case, Case]:
        return self.alone[0].case, self.alone[1].case

    @property
    def orders(self) -> tuple[Schedule, ...]:
        """The serial schedules. Two callers that are alike have only one."""
        are_alike = self.cases[0].id == self.cases[1].id and not self.unpaired
        return (Schedule(0),) if are_alike else (Schedule(0), Schedule(1))

    def name_of(self, schedule: Schedule) -> Raced:
        return Raced(self.cases[0].id, self.cases[1].id, schedule)


class RaceHistory(NamedTuple):  # the search for one pair
    pair: Pair
    serial: tuple[Play, ...]  # the plays of both serial orders, with their repeats
    plays: tuple[Play, ...] = ()  # the other plays, if they may have failed
    trials: int = 0
    stopped_at: int | None = None  # the limit on schedules, if the search reached it
