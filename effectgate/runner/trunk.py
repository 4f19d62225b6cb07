"""Run each fault as a branch of one clean run. worker/faults/trunk.py is the other side of this."""

import os
import time

from effectgate.model.faults import Fault
from effectgate.model.outcome import ANSWERS, Outcome
from effectgate.model.statement import Statement
from effectgate.model.trial import Trial
from effectgate.runner import folders
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Slot
from effectgate.worker.protocol import Call, Go, Leave, Waiting

# The code's own deadlines run on while a trunk waits. So a trunk is replaced once it is older than this many
# seconds, and than this many times what it has taken to run.
MAX_AGE, MAX_SLOWDOWN = 0.25, 10


class TrunkHandle:
    def __init__(self, runner: Runner, slot: Slot, call: Call) -> None:
        self.runner, self.slot, self.call, self.timeout = runner, slot, call, runner.workspace.timeout
        self.is_usable = slot.may_fork and not runner.program.allow  # what is allowed can't be put back
        self.stop = 0  # the statement before which the trunk waits, if there is a trunk
        self.began = self.seconds_run = 0.0
        self.statements: tuple[Statement, ...] = ()  # that it has run
        self.copies = {
            home: os.path.join(slot.aside, os.path.basename(home)) for home in (slot.folder, slot.temporary)
        }

    def branch(self, stop: int, fault: Fault) -> Trial | None:
        """The trial, forked before statement `stop`. None if it must be run from the start instead."""
        if time.monotonic() - self.began > max(MAX_AGE, MAX_SLOWDOWN * self.seconds_run):
            self.close()
        if self.is_usable and stop != self.stop:
            self.is_usable = self._run_to(stop)
        if not self.is_usable:
            return None
        outcome = self.ready.workers[0].ask(fault, self.timeout)
        if (
            not isinstance(outcome, Outcome)
            or outcome.ended not in ANSWERS
            or self.ready.workers[0].closed.is_set()
        ):
            self.is_usable = False
            return None
        state = self.runner.look(self.slot, self.ready).without_table(outcome.log)
        for home, copy in self.copies.items():
            folders.refill(home, copy)
        outcome = outcome._replace(statements=self._after_the_trunks(outcome.statements))
        return Trial(outcome, state, {}, self.slot.index, self.runner.reader.clock())

    def close(self) -> None:
        if self.stop and not self.ready.workers[0].closed.is_set():
            self.ready.workers[0].ask(Leave(), self.timeout)
        self.stop = 0

    def _run_to(self, stop: int) -> bool:
        order: Call | Go = Go(stop)
        if not self.stop:
            call = self.runner.waiting(self.call._replace(forks_at=stop))
            self.ready, order = self.runner.get_ready_for(self.slot, [call]), Go() if call.waits else call
            self.began, self.seconds_run, self.statements = time.monotonic(), 0, ()
        asked, self.stop = time.monotonic(), 0
        if not isinstance(answer := self.ready.workers[0].ask(order, self.timeout), Waiting):
            return False
        self.stop, self.statements = stop, self._after_the_trunks(answer.statements)
        self.seconds_run += time.monotonic() - asked
        for home, copy in self.copies.items():
            folders.refill(copy, home)
        return answer.can_fork and answer.statements_run == stop - 1

    def _after_the_trunks(self, later: tuple[Statement, ...]) -> tuple[Statement, ...]:
        """The worker sends the last statement again, since that may have changed. See `Log.hand_over`."""
        return self.statements[:-1] + later
