"""Try one call of a watched test. If it writes, and no call like it was checked, send it to the pipeline."""

import os
from collections.abc import Container, Hashable
from contextlib import closing
from typing import NamedTuple

from effectgate.gates.pipeline import check
from effectgate.model import finding, verdicts
from effectgate.model.case import Case
from effectgate.model.errors import CannotRun, inconclusive
from effectgate.model.outcome import Outcome
from effectgate.model.policy import Policy
from effectgate.model.program import Function, Program
from effectgate.model.trial import Trial
from effectgate.runner import cleanup, folders
from effectgate.runner.runner import Runner
from effectgate.runner.slots import Pool, Slot
from effectgate.runner.start import start_in
from effectgate.runner.worker_handle import Launch
from effectgate.runner.workspace import Workspace
from effectgate.snapshot import files
from effectgate.snapshot.reader import StateReader
from effectgate.watch import calls
from effectgate.watch.calls import WatchedCall
from effectgate.watch.protocol import CallBegins, DatabaseName, private_name
from effectgate.worker.protocol import Call, Go, Waiting

MAX_STATEMENTS = 500  # the tests wait meanwhile, and a sweep's time grows with the square of this


class CallChecker(NamedTuple):
    workspace: Workspace
    policy: Policy
    jobs: int

    def check(self, case: Case, begun: CallBegins, launch: Launch, swept: Container[Hashable]) -> WatchedCall:
        """`swept` are the patterns of the calls that need no second sweep."""
        workspace, call = self.workspace, WatchedCall(case)
        home = os.path.join(workspace.folder, "call")
        program = Program(Function("", begun.label, begun.label), (os.getcwd(),))
        slots = [Slot(n, home, program, workspace, launch) for n in range(max(2, self.jobs))]
        try:
            with closing(Pool(slots, self.jobs)) as pool:
                start = os.path.join(home, "start")
                first = self._first_trial(begun, slots[0], start)
                call = calls.after_the_first_run(call, first, begun.other_threads)
                if not call.result and not any(each.writes and each.on_disk for each in first.statements):
                    return call
                reader = self._reader(slots[0].folder, start)
                if call.result:
                    reader.note_secrets(workspace.remarks, start, reader.shapes(start))
                    return call
                trial = Trial(first, reader.state(slots[0].folder, start), {})
                call = call._replace(pattern=calls.pattern_of(trial, self.policy.ignore))
                if call.pattern is None or call.pattern in swept:
                    return call
                runner = Runner(workspace, program, start_in(start, reader, workspace.remarks), pool, reader)
                return call._replace(result=self._through_the_gates(runner, case, first))
        except CannotRun as error:
            workspace.check_room()  # a full disk would be the real cause of the error
            return call.with_doubt(error.doubt)
        finally:
            cleanup.remove_patiently(home)

    def _first_trial(self, begun: CallBegins, slot: Slot, start: str) -> Outcome:
        """A clean run that also builds the start: each database is copied there as the call opens it."""
        os.makedirs(start)
        for source, image in begun.images.items():
            with open(os.path.join(start, private_name(source)), "wb") as file:
                file.write(image)
        worker = slot.worker()
        folders.refill(slot.folder, start)
        answer = worker.ask(Call({}, explores=True), self.workspace.timeout)
        while isinstance(answer, Waiting):
            name = private_name(DatabaseName(answer.database))
            if os.path.isfile(real := os.path.realpath(answer.database)):
                if not folders.copy_database(real, os.path.join(start, name)):
                    raise CannotRun(f"{real} changed while it was copied; stop its other writer")
                files.recover(start)
                folders.copy_database(os.path.join(start, name), os.path.join(slot.folder, name))
            answer = worker.ask(Go(), self.workspace.timeout)
        return answer

    def _reader(self, folder: str, start: str) -> StateReader:
        """A report leaves out the file's name for one database: the first that the call changes."""
        files.recover(folder)
        names, ignore = files.databases(folder), self.policy.ignore
        changed = [n for n in names if not files.same_bytes(os.path.join(folder, n), os.path.join(start, n))]
        ignore = [*ignore, *(f"{name}:{table}" for name in names for table in ignore)]
        return StateReader(next(iter(changed or names), ""), (), ignore)

    def _through_the_gates(self, runner: Runner, case: Case, first: Outcome) -> finding.Result:
        if (count := first.targets) > MAX_STATEMENTS:
            raise CannotRun(f"it runs {count:,} statements, and the limit is {MAX_STATEMENTS}; use less data")

        def reached(result: finding.Result) -> None:
            is_clean_gate = not result.judgement.gate.includes(verdicts.Gate.FAULTS)
            if is_clean_gate and (doubt := calls.doubt_before_the_sweep(first, result)):
                raise inconclusive(doubt)

        report = check(runner, [case], self.policy, reached)
        (result,) = report.results
        trials = result.judgement.trials + 1  # with the first one
        return result._replace(judgement=result.judgement._replace(trials=trials, notes=report.notes))
