"""Try one call of a watched test. If it writes, and no call like it was checked, send it to the pipeline."""

import os
import time
from collections.abc import Hashable, Mapping, Set
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from effectgate.gates.pipeline import LINGER, check
from effectgate.model.case import Case
from effectgate.model.errors import CannotRun, inconclusive
from effectgate.model.finding import Judgement, Result
from effectgate.model.outcome import Outcome
from effectgate.model.policy import Policy
from effectgate.model.program import Function, Program
from effectgate.model.state import Part
from effectgate.model.trial import Trial
from effectgate.model.verdicts import Gate
from effectgate.runner import cleanup, worker_handle
from effectgate.runner.runner import Runner, without_the_log
from effectgate.runner.slots import Pool, Slot
from effectgate.runner.start import start_in
from effectgate.runner.workspace import Workspace
from effectgate.snapshot import files
from effectgate.snapshot.reader import StateReader
from effectgate.watch import calls
from effectgate.watch.calls import WatchedCall, bookkeeping_in, may_have_bookkeeping
from effectgate.watch.protocol import FETCHED, CallBegins
from effectgate.worker.protocol import Call

# The tests wait during a sweep. Its time grows with the statements, or with their square if it can't fork.
MAX_STATEMENTS, MAX_WITHOUT_FORKS = 5000, 500

Swept = Mapping[Hashable, Set[Hashable]]  # by the pattern of like calls: the routes that have had faults


class CallChecker(NamedTuple):
    workspace: Workspace
    policy: Policy
    jobs: int

    def check(self, case: Case, begun: CallBegins, launch: worker_handle.Launch, swept: Swept) -> WatchedCall:
        workspace, call = self.workspace, WatchedCall(case, calling_function=begun.calling_function)
        home = os.path.join(workspace.folder, "call")
        program = Program(Function("", begun.label, begun.label), (os.getcwd(),))
        slots = [Slot(n, home, program, workspace, launch) for n in range(max(2, self.jobs))]
        try:
            with closing(Pool(slots, self.jobs)) as pool:
                files.recover(start := begun.start)
                second, first = int(time.time()), self._explore(slots[0], start)
                call = calls.after_the_first_run(call, first, begun.other_threads)
                statements = (*first.statements, *first.late_statements)
                if not call.result and not any(each.writes and each.on_disk for each in statements):
                    return call
                reader = self._reader(slots[0].folder, start)
                if call.result:
                    reader.note_secrets(workspace.remarks, start, reader.shapes(start))
                    return call
                trial = Trial(first, reader.state(slots[0].folder, start), {})
                call = call._replace(pattern=calls.pattern_of(trial, self.policy.ignore))
                if call.pattern is None or (call.pattern in swept and call.routes <= swept[call.pattern]):
                    return call
                is_probed = begun.is_a_request and may_have_bookkeeping(trial)
                parts = self._probe(case, trial, slots[0], start, reader) if is_probed else []
                reader = StateReader(reader.database, (), [*reader.ignore, *map(str, parts)])
                trial = trial._replace(state=without_the_log(trial.state, first).without(set(parts)))
                call = call.from_origin(holders=calls.holders_of(trial))
                runner = Runner(workspace, program, start_in(start, reader, workspace.remarks), pool, reader)
                # The first trial will do as a clean run, if it left no thread and the clock has not ticked.
                if not first.still_running and int((clock := reader.clock()).now) == second:
                    runner = runner._replace(first=trial._replace(clock=clock))
                policy = self.policy._replace(already_swept=swept.get(call.pattern, ()))
                result = _through_the_gates(runner, call.case, first, policy)
                gate, counted = result.judgement.gate, frozenset(["bookkeeping"] if parts else [])
                return call._replace(result=result.then(Judgement(gate, not runner.first, counted=counted)))
        except CannotRun as error:
            workspace.check_room()  # a full disk would be the real cause of the error
            return call.with_doubt(error.doubt)
        finally:
            cleanup.remove_patiently(home)

    def _explore(self, slot: Slot, start: str, method: str = "") -> Outcome:
        """A clean run that also builds the start: each database is copied there as the call opens it."""
        worker = slot.worker()
        cleanup.refill(slot.folder, start)
        outcome = worker.ask(Call({}, lingers=LINGER, explores=True, method=method), self.workspace.timeout)
        for path in Path(slot.temporary).glob(f"{FETCHED}*"):
            path.rename(Path(start, path.name.removeprefix(FETCHED)))
        files.recover(start)
        assert isinstance(outcome, Outcome)
        return outcome

    def _reader(self, folder: str, start: str) -> StateReader:
        """A report leaves out the file's name for one database: the first that the call changes."""
        files.recover(folder)
        names, ignore = files.databases(folder), self.policy.ignore
        changed = [n for n in names if not files.same_bytes(os.path.join(folder, n), os.path.join(start, n))]
        ignore = [*ignore, *(f"{name}:{table}" for name in names for table in ignore)]
        return StateReader(next(iter(changed or names), ""), (), ignore)

    def _probe(self, case: Case, first: Trial, slot: Slot, start: str, reader: StateReader) -> list[Part]:
        """Send the same request with a method that only reads, and see what that writes too."""
        for method in [each for each in ("GET", "OPTIONS") if not case.origin.call.startswith(each)]:
            with suppress(CannotRun):  # such as a guard; the test never made this request
                read = Trial(self._explore(slot, start, method), reader.state(slot.folder, start), {})
                if parts := bookkeeping_in(first, read):
                    return parts
        return []


def _through_the_gates(runner: Runner, case: Case, first: Outcome, policy: Policy) -> Result:
    so_far: list[Result] = []

    def reached(result: Result) -> None:
        gate = result.judgement.gate
        if not gate.includes(Gate.FAULTS) and (doubt := calls.doubt_before_the_sweep(first, result)):
            raise inconclusive(doubt)
        so_far.append(result)
        forks = 2 * sum(statement.can_fork for statement in first.statements) >= (count := first.targets)
        limit = MAX_STATEMENTS if forks else MAX_WITHOUT_FORKS
        if gate is Gate.EFFECTS and result.goes_on and count > limit:
            raise CannotRun(f"it runs {count:,} statements, and the limit is {limit:,}; use less data")

    try:
        report = check(runner, [case], policy, reached)
    except CannotRun as error:
        if not so_far or not so_far[-1].judgement.findings:
            raise
        return so_far[-1].then(Judgement(Gate.FAULTS, doubts=[error.doubt]))  # its known finding stands
    return report.results[0].then(Judgement(so_far[-1].judgement.gate, notes=report.notes))
