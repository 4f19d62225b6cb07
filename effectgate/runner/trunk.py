"""Run each fault as a branch of one clean run. worker/faults/trunk.py is the other side of this."""

import time

from effectgate.model import faults, trial
from effectgate.model.case import Case
from effectgate.model.outcome import ANSWERS, Ending, Outcome
from effectgate.model.statement import Statement
from effectgate.runner import cleanup, slots, worker_handle
from effectgate.runner.runner import Runner, without_the_log
from effectgate.worker.protocol import Call, Go, Leave, Waiting

# The code's own deadlines run on while a trunk waits. So a trunk is replaced once it is older than this many
# seconds, and than this many times what it has taken to run.
MAX_AGE, MAX_SLOWDOWN = 0.25, 10


class TrunkHandle:
    def __init__(self, runner: Runner, slot: slots.Slot, case: Case) -> None:
        self.runner, self.slot, self.case, self.timeout = runner, slot, case, runner.workspace.timeout
        self.is_usable = slot.may_fork and not runner.program.allow  # what is allowed can't be put back
        self.stop = 0  # the statement before which the trunk waits, if there is a trunk
        self.began = self.seconds_run = 0.0
        self.worker: worker_handle.WorkerHandle
        self.statements: tuple[Statement, ...] = ()  # that it has run; the worker sends the last one again
        self.copies = {slot.folder: f"{slot.aside}/trial", slot.temporary: f"{slot.aside}/temporary"}

    def branch(self, stop: int, fault: faults.Fault) -> trial.Trial | None:
        """The trial, forked before statement `stop`. None if it must be run from the start instead."""
        if time.monotonic() - self.began > max(MAX_AGE, MAX_SLOWDOWN * self.seconds_run):
            self.close()
        if self.is_usable and stop != self.stop:
            self.is_usable = self._run_to(stop)
        outcome = self.worker.ask(fault, self.timeout) if self.is_usable else None
        if not isinstance(outcome, Outcome) or outcome.ended not in (*ANSWERS, Ending.KILLED):
            self.is_usable = False
            return None
        state = without_the_log(self.runner.look(self.slot, self.ready), outcome)
        for home, copy in self.copies.items():
            cleanup.refill(home, copy)
        outcome = outcome._replace(statements=self.statements[:-1] + outcome.statements)
        return trial.Trial(outcome, state, {}, self.slot.index, self.runner.reader.clock())

    def close(self) -> None:
        if self.stop and not self.worker.closed.is_set():
            self.worker.ask(Leave(), self.timeout)
        self.stop, self.statements = 0, ()

    def _run_to(self, stop: int) -> bool:
        order: Call | Go = Go(stop)
        if not self.stop:
            call = self.runner.waiting(Call(self.case.arguments, forks_at=stop))
            self.ready, order = self.runner.get_ready_for(self.slot, [call]), Go() if call.waits else call
            self.worker, self.began, self.seconds_run = self.ready.workers[0], time.monotonic(), 0
        asked, self.stop = time.monotonic(), 0
        if not isinstance(answer := self.worker.ask(order, self.timeout), Waiting):
            return False
        self.stop, self.statements = stop, self.statements[:-1] + answer.statements
        self.seconds_run += time.monotonic() - asked
        for home, copy in self.copies.items():
            cleanup.refill(copy, home)
        return answer.can_fork and answer.statements_run == stop - 1
