"""What the faults and races gates ran, as values. Judging needs nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

from effectgate.state.values import State
from effectgate.suite.values import Case
from effectgate.trials.names import Faulted, Raced, Schedule
from effectgate.trials.values import Trial
from effectgate.worker.faults import Fault
from effectgate.worker.messages import Outcome
from effectgate.worker.statements import Statement


class Attempt(NamedTuple):
    """One trial under a fault."""

    fault: Fault
    trial: Trial
    hit: int | None  # the statement that it disturbed
    spared: tuple[int, ...] = ()  # statements before that, which ran under it unharmed


class History(NamedTuple):
    """The trials of one case."""

    case: Case
    clean: Trial
    is_example: bool  # of success: it is positive, and passed the response gate
    repeats: tuple[Trial, ...] = ()  # further clean runs
    attempts: tuple[Attempt, ...] | None = None  # None if it was not swept

    @property
    def plan(self) -> Trial:
        """The clean run that faults are aimed by. Unlike the first, nothing was observed in it."""
        return self.repeats[0]


def name_of(case: Case, fault: Fault) -> Faulted:
    return Faulted(case.id, fault.kind, fault.held, fault.target.number)


class Play(NamedTuple):
    """One run of a schedule."""

    schedule: Schedule
    order: tuple[int, ...]  # the caller of each statement
    outcomes: Sequence[Outcome]  # by caller
    state: State
    trouble: str | None = None  # why it can't be judged

    @property
    def steps(self) -> list[tuple[int, Statement | None]]:
        """Each caller in turn, with its statement if that was recorded."""
        statements = [iter(outcome.statements) for outcome in self.outcomes]
        return [(caller, next(statements[caller], None)) for caller in self.order]


class Pair(NamedTuple):
    cases: tuple[Case, Case]
    alone: tuple[Trial, Trial]  # the clean run of each

    @property
    def orders(self) -> tuple[Schedule, ...]:
        """The serial schedules. A case against itself has only one."""
        return (Schedule(0),) if self.cases[0].id == self.cases[1].id else (Schedule(0), Schedule(1))

    def name_of(self, schedule: Schedule) -> Raced:
        return Raced(self.cases[0].id, self.cases[1].id, schedule)


class RaceHistory(NamedTuple):
    """The search for one pair."""

    pair: Pair
    serial: tuple[Play, ...]  # both orders, and again each time that they were confirmed
    plays: tuple[Play, ...] = ()  # those with the most preemptions that the search got to
    trials: int = 0
    stopped_at: int | None = None  # a number of schedules, if there were more than that
