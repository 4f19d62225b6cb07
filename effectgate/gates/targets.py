"""Aim faults at the statements of a case."""

import math
import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import count, product

from effectgate.judge import blame
from effectgate.judge.fault_trial import TrialJudge, claim_under
from effectgate.model.errors import CannotRun
from effectgate.model.faults import HELD_FAILURES, KILL, Fault, Kind
from effectgate.model.history import Attempt, History, name_of
from effectgate.model.outcome import ANSWERS, Ending, Outcome
from effectgate.model.policy import Policy
from effectgate.model.state import State, StateKey, shortened
from effectgate.model.statement import Statement, verb
from effectgate.model.trial import Faulted, Trial
from effectgate.runner import slots
from effectgate.runner.runner import Runner, TrunkHandle
from effectgate.worker.faults.injections import LACKING
from effectgate.worker.protocol import Call

MAX_TIMEOUTS = 3
FAIL_OPENLY = ("SELECT", "BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK")  # a write or a commit may fail unseen


class FaultRunner:
    def __init__(self, runner: Runner, slot: slots.Slot, history: History, judge: TrialJudge, policy: Policy):
        self.runner, self.slot, self.judge, self.policy = runner, slot, judge, policy
        self.case, self.plan, self.planned = history.case, history.plan, history.plan.outcome.by_number
        self.trunk, self.numbering = TrunkHandle(runner, slot, self.case), Numbering(self.plan.outcome)
        self.stops = [number for number, statement in self.planned.items() if statement.can_fork]
        self.repeats: dict[StateKey, Trial] = {}  # by the new, empty tables that each was made on
        self.reached: dict[Kind, float] = defaultdict(int)  # the statement that each held fault last failed
        self.covered: set[tuple[str, int]] = set()  # faults and statements that another trial stands for

    def each(self, kinds: Sequence[Kind]) -> list[Attempt]:
        """Run these faults at each statement where they can have an effect of their own."""
        attempts, timeouts = [], Counter[Kind]()
        for statement, kind, held in product(self.planned.values(), kinds, (True, False)):
            if timeouts[kind] < MAX_TIMEOUTS and self._is_needed(fault := Fault(kind, statement, held)):
                attempts.append(attempt := self._attempt(fault))
                timeouts[kind] += (attempt.trial.resend or attempt.trial).outcome.ended is Ending.TIMED_OUT
        self.trunk.close()
        self.runner.workspace.check_room()
        return attempts

    def _is_needed(self, fault: Fault) -> bool:
        kind, statement, held = fault
        is_aimed = kind.aims_at(statement) and statement.place.route not in self.policy.already_swept
        if not kind.can_be_held:
            return is_aimed and not held
        if (kind.name, statement.number) in self.covered:
            return False
        # A held fault shows the first statement that it fails. Aiming earlier gives the same trial.
        if held:
            return is_aimed and statement.number > self.reached[kind]
        return statement.number == self.reached[kind] and not statement.is_inner_row

    def replay(self, name: Faulted) -> Attempt:
        count, kind = self.plan.outcome.statement_count, name.kind
        if reason := LACKING.get(kind.name):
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
        # Only within one run can a token be told from the one that replaces it.
        if (read := self._kill_in_the_plan(Fault(kind, target))) and self.judge.of(read) is not self.judge:
            return read
        return self._attempt(Fault(kind, target, name.held), is_explained=True)

    def _attempt(self, fault: Fault, is_explained: bool = False) -> Attempt:
        def is_resent(outcome: Outcome, left: State) -> bool:
            may_be_first_use = self.policy.excuses_first_use and left.has_only_new_tables
            is_retried = self.policy.is_retried and self.case.positive
            is_retried |= may_be_first_use and left.key not in self.repeats
            has_ended = outcome.ended in (*ANSWERS, Ending.KILLED)
            return is_retried and has_ended and not claim_under(fault.kind, outcome, self.judge.claims)

        name, call = name_of(self.case, fault), Call(self.case.arguments, fault, is_explained=is_explained)
        read = None if is_explained else self._kill_in_the_plan(fault)
        trial = read.trial if read else None if is_explained else self._branch(fault)
        if trial and not is_resent(trial.outcome, trial.state):
            self.runner.workspace.progress(name)
        else:
            self.trunk.close()
            trial, read = self.runner.run(self.slot, name, call, is_resent=is_resent), None
        if trial.resend and not self.policy.is_retried:
            self.repeats[trial.state.key], trial = trial.resend, trial._replace(resend=None)
        outcome, disturbed = trial.outcome, _disturbed(trial, self.plan)
        hit: int | None = disturbed[0] if disturbed else fault.target.number
        as_if_clean = outcome.fault_fired and trial.outline == self.plan.outline
        if fault.kind.can_be_held and as_if_clean and not disturbed:
            hit = None
        if fault.held and not is_explained:
            self.reached[fault.kind], target = hit or math.inf, disturbed and self.planned.get(disturbed[0])
            if target and (names := _stands_for(outcome, fault.kind, target)):
                fault = Fault(fault.kind, target)
                self.covered |= {(name, target.number) for name in names}
        under_fault = [s.number for s in outcome.statements if s.under_fault and not s.is_inner_row]
        spared = tuple(number for number in under_fault if hit is None or number < hit)
        trial = self._numbered(trial, hit)
        if not is_explained:
            trial = self._trimmed(trial, lambda s: hit is not None and s.number >= hit and s.under_fault)
        return Attempt(fault, trial, hit, spared, self.repeats.get(trial.state.key), read and read.whole)

    def _kill_in_the_plan(self, fault: Fault) -> Attempt | None:
        """A kill needs no run, if the second clean run has shown what it would leave."""
        plan, number = self.plan.outcome, fault.target.number
        if fault.kind is not KILL or number not in self.plan.on_the_way:
            return None
        statements = plan.statements[: bisect(plan.statements, number - 1, key=lambda s: s.number)]
        outcome = Outcome(Ending.KILLED, statements=statements, statement_count=number - 1, fault_fired=True)
        changes = {path: step for path, step in plan.file_changes.items() if step.position < number}
        trial = Trial(outcome._replace(file_changes=changes), self.plan.on_the_way[number], {})
        return Attempt(fault, trial, number, whole=self.plan)

    def _branch(self, fault: Fault) -> Trial | None:
        if not (index := bisect(self.stops, fault.target.number)) or self.policy.is_retried:
            return None
        trial = self.trunk.branch(self.stops[index - 1], fault)
        # Branches share their random values. Only runs that share none can show that a word is not random.
        return None if trial and self.judge.masks.takes_a_word_for_a_token(trial.state) else trial

    def _numbered(self, trial: Trial, hit: int | None) -> Trial:
        outcome = self.numbering.applied_to(trial.outcome, hit) if hit else trial.outcome
        return trial._replace(outcome=outcome, resend=trial.resend and self._numbered(trial.resend, 1))

    def _trimmed(self, trial: Trial, is_to_blame: Callable[[Statement], bool]) -> Trial:
        """Keep only the steps that a finding needs. With all of them, memory would grow quadratically."""
        failed = [s for s in trial.outcome.statements if s.error and is_to_blame(s)]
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


def _stands_for(outcome: Outcome, kind: Kind, failed: Statement) -> list[str]:
    """If a held fault has failed one statement and no more: the faults that would do just the same there."""
    since = [statement for statement in outcome.statements if statement.number > failed.number]
    is_alone = outcome.ended in ANSWERS and all(verb(s.sql) in FAIL_OPENLY and not s.error for s in since)
    if not is_alone or (kind.column == "lock" and failed.has_the_write_lock):  # it may have to come earlier
        return []
    # A reader stops only the commit, which may come later.
    weaker = ["lock-writer"] + ["lock-reader"] * (not failed.in_transaction and not failed.writes_late)
    return [kind.name, *weaker] if kind.name == "lock-exclusive" else [kind.name]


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
