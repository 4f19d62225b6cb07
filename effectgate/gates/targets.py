"""Aim one kind of fault at the statements of a case."""

import re
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import count

from effectgate.judge import blame, fault_trial
from effectgate.judge.claims import Claims
from effectgate.model.errors import CannotRun
from effectgate.model.faults import HELD_FAILURES, Fault, Kind
from effectgate.model.history import Attempt, History, name_of
from effectgate.model.outcome import ANSWERS, Ending, Outcome
from effectgate.model.policy import Policy
from effectgate.model.state import State, StateKey, shortened
from effectgate.model.statement import Statement
from effectgate.model.trial import Faulted, Trial
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
from effectgate.worker.faults.injections import lacking
from effectgate.worker.protocol import Call

MAX_TIMEOUTS = 3


class FaultRunner:
    def __init__(self, runner: Runner, history: History, claims: Claims, policy: Policy) -> None:
        self.runner, self.case, self.plan, self.claims = runner, history.case, history.plan, claims
        self.policy = policy
        self.repeats: dict[StateKey, Trial] = {}  # by the new, empty tables that each was made on
        self.planned, self.numbering = history.plan.outcome.by_number, Numbering(history.plan.outcome)

    def each(self, slot: Slot, kind: Kind) -> list[Attempt]:
        """Run this fault at each statement where it can have an effect."""
        attempts: list[Attempt] = []
        passed_over = 0
        for statement in filter(kind.aims_at, self.planned.values()):
            endings = [(attempt.trial.resend or attempt.trial).outcome.ended for attempt in attempts]
            if endings.count(Ending.TIMED_OUT) >= MAX_TIMEOUTS:
                break
            if statement.number <= passed_over or statement.place.route in self.policy.already_swept:
                continue
            if kind.can_be_held:
                # A held fault shows the first statement that it fails. Aiming earlier gives the same trial.
                held = self._attempt(slot, Fault(kind, statement, held=True))
                attempts.append(held)
                if held.hit is None:
                    break
                passed_over = held.hit
            if (target := self.planned.get(max(passed_over, statement.number))) and kind.aims_at(target):
                attempts.append(self._attempt(slot, Fault(kind, target)))
        return attempts

    def replay(self, slot: Slot, name: Faulted) -> Attempt:
        count, kind = self.plan.outcome.statement_count, name.kind
        if reason := lacking(kind):
            raise CannotRun(f"--only: the {kind.name} fault can't be run: {reason}")
        if kind not in self.policy.faults:
            raise CannotRun(f'--only: the {kind.name} fault needs "{kind.key}" in the suite')
        if name.statement > count:
            raise CannotRun(f"--only: there is no statement {name.statement}; this case runs {count}")
        if not (target := self.planned.get(name.statement)):
            raise CannotRun(f"--only: statement {name.statement} is deep in an executemany; try another")
        if not kind.can_hit(target):
            sql = shortened(target.sql, 40)
            raise CannotRun(f"--only: no {kind.name} is aimed at {sql}; try another fault")
        return self._attempt(slot, Fault(kind, target, name.held), is_explained=True)

    def _attempt(self, slot: Slot, fault: Fault, is_explained: bool = False) -> Attempt:
        def is_resent(outcome: Outcome, left: State) -> bool:
            may_be_first_use = self.policy.excuses_first_use and left.has_only_new_tables
            is_retried = self.policy.is_retried and self.case.positive
            is_retried |= may_be_first_use and left.key not in self.repeats
            has_ended = outcome.ended in (*ANSWERS, Ending.KILLED)
            return is_retried and has_ended and not fault_trial.claim_under(fault.kind, outcome, self.claims)

        call = Call(self.case.arguments, fault, is_explained=is_explained)
        trial = self.runner.run(slot, name_of(self.case, fault), call, is_resent=is_resent)
        if trial.resend and not self.policy.is_retried:
            self.repeats[trial.state.key], trial = trial.resend, trial._replace(resend=None)
        outcome, disturbed = trial.outcome, _disturbed(trial, self.plan)
        hit: int | None = disturbed[0] if disturbed else fault.target.number
        as_if_clean = outcome.fault_fired and trial.outline == self.plan.outline
        if fault.kind.can_be_held and as_if_clean and not disturbed:
            hit = None
        under_fault = [s.number for s in outcome.statements if s.under_fault and not s.is_inner_row]
        spared = tuple(number for number in under_fault if hit is None or number < hit)
        trial = self._numbered(trial, hit)
        if not is_explained:
            trial = self._trimmed(trial, lambda s: hit is not None and s.number >= hit and s.under_fault)
        return Attempt(fault, trial, hit, spared, self.repeats.get(trial.state.key))

    def _numbered(self, trial: Trial, hit: int | None) -> Trial:
        outcome = self.numbering.applied_to(trial.outcome, hit) if hit else trial.outcome
        return trial._replace(outcome=outcome, resend=trial.resend and self._numbered(trial.resend, 1))

    def _trimmed(self, trial: Trial, is_to_blame: Callable[[Statement], bool]) -> Trial:
        """Keep only the steps that a finding needs. With all of them, memory would grow quadratically."""
        statements = trial.outcome.statements
        failed = [s for s in statements if s.error and is_to_blame(s)]
        shown = [*blame.commits_to_blame(trial), *failed[:1], *trial.outcome.outside_calls]
        by_position = {s.position: s for s in (*shown, *blame.neighbours_of_escapes(trial))}
        kept = [by_position[position] for position in sorted(by_position)]
        shared = tuple(self.planned[s.number] if s == self.planned.get(s.number) else s for s in kept)
        resend = trial.resend and self._trimmed(trial.resend, lambda _: True)
        return trial._replace(outcome=trial.outcome._replace(statements=shared), resend=resend)


def _disturbed(trial: Trial, plan: Trial) -> list[int]:
    """The numbers of the statements that failed because of the fault."""
    errors = {s.number: s.error for s in plan.outcome.statements if s.error}
    failures = [s for s in trial.outcome.statements if s.under_fault and s.error]
    failures = [s for s in failures if s.number <= plan.outcome.statement_count]
    # A statement that fails in the clean run too was not disturbed, but may have lifted the fault.
    disturbed = [s for s in failures if s.error != errors.get(s.number)]
    return [statement.number for statement in disturbed + failures[HELD_FAILURES - 1 :]]


class Numbering:
    """Give a trial's statements the numbers that they have in the clean run, and so in the grid.

    A failure shifts the count: the code may skip statements, add a ROLLBACK, or run some again.
    """

    def __init__(self, clean: Outcome) -> None:
        self.first_unused = clean.statement_count + 1
        self.by_likeness: dict[object, list[int]] = {}
        for statement in clean.statements:
            for likeness in _likenesses(statement):
                self.by_likeness.setdefault(likeness, []).append(statement.number)

    def applied_to(self, outcome: Outcome, first_disturbed: int) -> Outcome:
        """A statement that the clean run lacks gets a number after its last."""
        renumbered: dict[int, Statement] = {}  # by its number in the trial
        last, unused = first_disturbed - 1, count(self.first_unused)
        for statement in outcome.statements:
            if statement.number < first_disturbed:
                continue
            if alike := next(filter(None, map(self.by_likeness.get, _likenesses(statement))), None):
                # Take the next statement like this one. If none is left, the code is repeating the last.
                number = last = alike[min(bisect(alike, last), len(alike) - 1)]
            else:
                number = next(unused)
            renumbered[statement.number] = statement._replace(number=number)

        def numbered(statement: Statement) -> Statement:
            return renumbered.get(statement.number, statement)

        opened_by = outcome.opened_by and numbered(outcome.opened_by)
        return outcome._replace(statements=tuple(map(numbered, outcome.statements)), opened_by=opened_by)


def _likenesses(statement: Statement) -> Sequence[object]:
    """Keys that match a statement, the closest first. Its values may vary, or be missing after an error."""
    where = statement.place.route
    opening = re.findall("[A-Z]+", statement.sql[:100].upper())[:3]
    return (where, statement.sql), (where, *opening, None)
