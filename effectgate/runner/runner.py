"""Run trials, each from the start or as a branch of a trunk, and read the state that each has left."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from effectgate.model import errors, faults
from effectgate.model.case import Case
from effectgate.model.outcome import ANSWERS, Ending, Outcome
from effectgate.model.program import Program
from effectgate.model.state import Part, State
from effectgate.model.statement import Statement
from effectgate.model.trial import Start, Trial, TrialName
from effectgate.runner import cleanup, worker_handle
from effectgate.runner.slots import Pool, Slot, Stopped
from effectgate.runner.workspace import Workspace
from effectgate.snapshot.files import regular_files, same_bytes, same_folders
from effectgate.snapshot.reader import StateReader
from effectgate.worker.protocol import Call, Go, Leave, Waiting

RESTARTED = 2  # the number of the worker that imports anew for each call. A race has workers 0 and 1.
TWICE_IN_A_RACE = '; in a race "before" runs twice, once for each caller'
Resends = Callable[[Outcome, State], bool]  # whether a call that ended so is made again
Made = tuple[Outcome, dict[int, State]]  # with the state at each stop
# The code's own deadlines run on while a trunk waits. So a trunk is replaced once it is older than this many
# seconds, and than this many times what it has taken to run.
MAX_AGE, MAX_SLOWDOWN = 0.25, 10


class ReadyWorkers(NamedTuple):
    workers: Sequence[worker_handle.WorkerHandle]  # by caller
    before: str  # the folder to compare with afterwards


class Runner(NamedTuple):
    workspace: Workspace
    program: Program
    start: Start
    pool: Pool
    reader: StateReader
    kept: Mapping[TrialName, str] = {}  # for --keep: where to save each of these trials' folders
    first: Trial | None = None  # under watch: the one case's first clean run, if it has been made
    caller: int | None = None  # in a race: the caller that runs alone, once both are ready

    def run(self, slot: Slot, name: TrialName, call: Call, is_resent: Resends | None = None) -> Trial:
        call = self.waiting(call)
        ready = self.get_ready_for(slot, [call] if self.caller is None else [call, call])
        worker = ready.workers[self.caller or 0]
        if call.pause and self.program.before:
            # In any trial the clock may tick between "before" and the call. A slow run shows what that does.
            self.reader.wait_for_a_tick()
        outcome, on_the_way = self._call(call, worker, slot, ready)
        for other in ready.workers:
            if other is not worker:
                other.ask(Leave(), self.workspace.timeout)
        state = without_the_log(self.look(slot, ready), outcome)
        reopened = self.reader.listings(slot.folder, call.observed_tables or {})
        is_repeated = is_resent and is_resent(outcome, state)
        resend = self._resend(slot, name, call, ready, state) if is_repeated else None
        self.finish(name, slot)
        return Trial(outcome, state, reopened, slot.index, self.reader.clock(), resend, on_the_way=on_the_way)

    def waiting(self, call: Call) -> Call:
        """The call must wait if an import or "before" runs first, so that we can see what they wrote."""
        return call._replace(waits=bool(self.program.before) or not self.start.imports_once)

    def get_ready_for(self, slot: Slot, calls: Sequence[Call]) -> ReadyWorkers:
        """Refill the folder. A call that waits for Go is brought up to that point."""
        start, before = self.start, self.program.before
        for caller in range(len(calls)):
            if start.imports_once and not slot.worker(caller).imported:
                slot.run_import(start.import_source, caller)
        workers = [slot.worker(caller) for caller in range(len(calls))]
        cleanup.refill(slot.folder, start.folder if start.imports_once else start.import_source)
        cleanup.empty(slot.temporary, keep=slot.imports_temporaries if start.imports_once else ())
        for caller, call in enumerate(calls):
            if call.waits:
                self._get_ready(slot, call, caller, TWICE_IN_A_RACE if before and caller else "")
        if (start.imports_once and not before) or same_folders(slot.folder, start.folder):
            return ReadyWorkers(workers, start.folder)
        slot.save(slot.own_start)  # the call is not to blame for what was written so far
        self.reader.note_secrets(self.workspace.remarks, slot.own_start, start.tables)
        return ReadyWorkers(workers, slot.own_start)

    def look(self, slot: Slot, ready: ReadyWorkers, copy: str = "") -> State:
        """Read the folder, now that the processes are gone, or else a copy of it."""
        if slot.is_stopped:
            raise Stopped
        return self.reader.state(copy or slot.folder, ready.before, ready.before != self.start.folder)

    def finish(self, name: TrialName, slot: Slot) -> None:
        """Call it after each trial, while the slot's folder is still as the trial left it."""
        if name in self.kept:
            slot.save(self.kept[name])
        self.workspace.check_room()
        self.workspace.progress(name)

    def _get_ready(self, slot: Slot, call: Call, caller: int, why_it_may_fail: str) -> None:
        try:
            slot.get_ready('"before"' if self.program.before else "the import", call, caller)
        except errors.CannotRun as error:
            error.args = (f"{error}{why_it_may_fail}",)
            raise

    def _call(self, call: Call, worker: worker_handle.WorkerHandle, slot: Slot, ready: ReadyWorkers) -> Made:
        """At each of the call's stops the files hold just what a kill would leave, so we read a copy."""
        order, copy, states = Go() if call.waits else call, os.path.join(slot.aside, "trial"), {}
        while isinstance(outcome := worker.ask(order, self.workspace.timeout), Waiting):
            with suppress(OSError):  # another thread may be changing the files
                cleanup.refill(copy, slot.folder)
                if all(same_bytes(f"{copy}/{name}", f"{slot.folder}/{name}") for name in regular_files(copy)):
                    states[outcome.statements_run + 1] = self.look(slot, ready, copy)
            order = Go()
        outcome = outcome._replace(printed=worker.printed.take()) if call.is_explained else outcome
        return outcome, {number: without_the_log(state, outcome) for number, state in states.items()}

    def _resend(self, slot: Slot, name: TrialName, first: Call, ready: ReadyWorkers, left: State) -> Trial:
        """The same request in a new process, with no fault, on the folder as it was left."""
        caller = RESTARTED if self.start.restarts else 0
        worker, left_out = slot.worker(caller), frozenset[Part]()
        call = first._replace(fault=None, is_a_repeat=True, waits=first.waits or not worker.imported)
        if call.waits:
            self._get_ready(slot, call, caller, f'; with "retried" it runs again, on what {name} left')
        if ready.before != self.start.folder:
            slot.save(slot.second_start)
            first_time = self.reader.state(ready.before, self.start.folder)
            second_time = self.reader.state(slot.second_start, ready.before, start_varies=True)
            left_out = frozenset(part for part, _ in second_time.key ^ left.key if part in first_time.changes)
        outcome, _ = self._call(call, worker, slot, ready)
        return Trial(outcome, self.look(slot, ready), {}, left_out=left_out)


def without_the_log(state: State, outcome: Outcome) -> State:
    return state.without({p for p in state.changes if outcome.summary and p.name == outcome.summary.log})


class TrunkHandle:
    def __init__(self, runner: Runner, slot: Slot, case: Case) -> None:
        self.runner, self.slot, self.case, self.timeout = runner, slot, case, runner.workspace.timeout
        self.is_usable = slot.may_fork and not runner.program.allow  # what is allowed can't be put back
        self.stop = 0  # the statement before which the trunk waits, if there is a trunk
        self.began = self.seconds_run = 0.0
        self.statements: tuple[Statement, ...] = ()  # that it has run; the worker sends the last one again
        self.copies = {slot.folder: f"{slot.aside}/trial", slot.temporary: f"{slot.aside}/temporary"}

    def branch(self, stop: int, fault: faults.Fault) -> Trial | None:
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
        return Trial(outcome, state, {}, self.slot.index, self.runner.reader.clock())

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
