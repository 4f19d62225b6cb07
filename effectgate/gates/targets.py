"""Aim faults at the statements of a case."""

import functools
import math
import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, product

from effectgate.judge import blame, fault_trial
from effectgate.judge.baseline import Baseline
from effectgate.model.errors import CannotRun
from effectgate.model.faults import HELD_FAILURES, KILL, Fault, Kind
from effectgate.model.history import Attempt, History, name_of
from effectgate.model.outcome import ANSWERS, Ending, Outcome
from effectgate.model.policy import Policy
from effectgate.model.state import State, StateKey, shortened
from effectgate.model.statement import Statement, verb
from effectgate.model.trial import Faulted, Trial
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
from effectgate.runner.trunk import TrunkHandle
from effectgate.worker.faults.injections import lacking
from effectgate.worker.protocol import Call

MAX_TIMEOUTS = 3
CANNOT_FAIL_UNSEEN = ("SELECT", "BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK")


class FaultRunner:
    def __init__(
        self, runner: Runner, slot: Slot, history: History, baseline: Baseline, policy: Policy
    ) -> None:
        self.runner, self.case, self.plan, self.policy = runner, history.case, history.plan, policy
        self.slot, self.trunk = slot, TrunkHandle(runner, slot, Call(self.case.arguments))
        self.stops = [s.number for s in self.plan.outcome.statements if s.begins_a_request]
        self.judge = fault_trial.TrialJudge(history, baseline, policy)
        self.repeats: dict[StateKey, Trial] = {}  # by the new, empty tables that each was made on
        self.planned, self.numbering = history.plan.outcome.by_number, Numbering(history.plan.outcome)
        self.reached: dict[Kind, float] = defaultdict(int)  # the statement that each held fault last failed
        self.failed_alone: dict[int, list[Kind]] = defaultdict(list)

    def each(self, kinds: Sequence[Kind]) -> list[Attempt]:
        """Run these faults at each statement where they can have an effect of their own."""
        attempts: list[Attempt] = []
        timeouts = Counter[Kind]()
        for statement, kind in product(self.planned.values(), kinds):
            for held in self._ways(kind, statement) if timeouts[kind] < MAX_TIMEOUTS else ():
                attempts.append(attempt := self._attempt(Fault(kind, statement, held)))
                timeouts[kind] += (attempt.trial.resend or attempt.trial).outcome.ended is Ending.TIMED_OUT
        self.trunk.close()
        return attempts

    def _ways(self, kind: Kind, statement: Statement) -> Iterator[bool]:
        """For each trial that is needed here, whether it holds the fault. One trial may spare the next."""
        is_aimed = kind.aims_at(statement) and statement.place.route not in self.policy.already_swept
        is_settled = functools.partial(self._is_settled, kind, statement)
        # A held fault shows the first statement that it fails. Aiming earlier gives the same trial.
        if is_aimed and kind.can_be_held and statement.number > self.reached[kind] and not is_settled():
            yield True
        is_hit = statement.number == self.reached[kind] and not statement.is_inner_row
        if (is_hit and not is_settled()) if kind.can_be_held else is_aimed:
            yield False

    def _is_settled(self, kind: Kind, statement: Statement) -> bool:
        """Whether this fault, or another lock, has failed this statement and had no other effect."""
        kinds = self.failed_alone.get(statement.number, [])
        # A reader stops only the commit. That may come later, and the reader must be there before it.
        is_unlike = kind.name == "lock-reader" and (statement.in_transaction or statement.writes_late)
        return kind in kinds or (
            kind.column == "lock" and not is_unlike and any(k.column == "lock" for k in kinds)
        )

    def replay(self, name: Faulted) -> Attempt:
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
        attempt = self._attempt(fault := Fault(kind, target, name.held), is_explained=True)
        # Only within one run can a token be told from the one that replaces it.
        read = self._read_from_the_plan(fault)
        if read and self.judge.has_replaced_a_token(
            unrun := Attempt(fault, read, target.number, whole=self.plan)
        ):
            return unrun
        return attempt

    def _attempt(self, fault: Fault, is_explained: bool = False) -> Attempt:
        def is_resent(outcome: Outcome, left: State) -> bool:
            may_be_first_use = self.policy.excuses_first_use and left.has_only_new_tables
            is_retried = self.policy.is_retried and self.case.positive
            is_retried |= may_be_first_use and left.key not in self.repeats
            has_ended = outcome.ended in (*ANSWERS, Ending.KILLED)
            return (
                is_retried
                and has_ended
                and not fault_trial.claim_under(fault.kind, outcome, self.judge.claims)
            )

        name, call = name_of(self.case, fault), Call(self.case.arguments, fault, is_explained=is_explained)
        trial = None if is_explained else self._read_from_the_plan(fault) or self._branch(fault)
        if not trial or is_resent(trial.outcome, trial.state):
            self.trunk.close()
            trial = self.runner.run(self.slot, name, call, is_resent=is_resent)
        else:
            self.runner.finish(name, self.slot)
            if fault.kind is KILL:
                return Attempt(fault, self._trimmed(trial, lambda _: False), name.statement, whole=self.plan)
        if trial.resend and not self.policy.is_retried:
            self.repeats[trial.state.key], trial = trial.resend, trial._replace(resend=None)
        outcome, disturbed = trial.outcome, _disturbed(trial, self.plan)
        hit: int | None = disturbed[0] if disturbed else fault.target.number
        as_if_clean = outcome.fault_fired and trial.outline == self.plan.outline
        if fault.kind.can_be_held and as_if_clean and not disturbed:
            hit = None
        if fault.held and not is_explained:
            self.reached[fault.kind], target = hit or math.inf, self.planned.get(hit or 0)
            if (
                disturbed and target and _has_failed_alone(outcome, fault.kind, target)
            ):  # so it is the brief fault's trial too
                self.failed_alone[target.number].append(fault.kind)
                fault = Fault(fault.kind, target)
        under_fault = [s.number for s in outcome.statements if s.under_fault and not s.is_inner_row]
        spared = tuple(number for number in under_fault if hit is None or number < hit)
        trial = self._numbered(trial, hit)
        if not is_explained:
            trial = self._trimmed(trial, lambda s: hit is not None and s.number >= hit and s.under_fault)
        return Attempt(fault, trial, hit, spared, self.repeats.get(trial.state.key))

    def _read_from_the_plan(self, fault: Fault) -> Trial | None:
        """The trial for a kill, if the second clean run has shown what that would leave."""
        plan, number = self.plan.outcome, fault.target.number
        if fault.kind is not KILL or number not in self.plan.on_the_way:
            return None
        statements = plan.statements[: bisect(plan.statements, number - 1, key=lambda s: s.number)]
        changes = {path: step for path, step in plan.file_changes.items() if step.position < number}
        outcome = Outcome(Ending.KILLED, statements=statements, statement_count=number - 1, fault_fired=True)
        return Trial(outcome._replace(file_changes=changes), self.plan.on_the_way[number], {})

    def _branch(self, fault: Fault) -> Trial | None:
        stops = self.stops[: bisect(self.stops, fault.target.number)]
        if not stops or fault.kind is KILL or self.policy.is_retried:
            return None
        trial = self.trunk.branch(stops[-1], fault)
        # Branches share their random values. Only runs that share none can show that a word is not random.
        return None if trial and self.judge.masks.takes_a_word_for_a_token(trial.state) else trial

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


def _has_failed_alone(outcome: Outcome, kind: Kind, target: Statement) -> bool:
    """Whether a held fault did no more than it would if it began at this statement, and ended with it."""
    if outcome.ended not in ANSWERS or (kind.column == "lock" and target.has_the_write_lock):
        return False  # that lock may have to be taken earlier
    since = [statement for statement in outcome.statements if statement.number > target.number]
    return all(verb(statement.sql) in CANNOT_FAIL_UNSEEN and not statement.error for statement in since)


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
