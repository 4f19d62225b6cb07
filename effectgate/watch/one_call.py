"""Take one call of a watched test through the faults gate."""

import functools
import os
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import closing
from typing import NamedTuple

from effectgate.gates.pipeline import lingering_time
from effectgate.gates.sweep import sweep
from effectgate.judge.baseline import learn
from effectgate.judge.clean import doubt_about_late_work
from effectgate.model.errors import CannotRun
from effectgate.model.finding import Result
from effectgate.model.history import History
from effectgate.model.outcome import Outcome
from effectgate.model.program import Function, Program, Script, Settings
from effectgate.model.trial import Clean, Start, Trial, TrialName
from effectgate.model.verdicts import Cause
from effectgate.runner import folders
from effectgate.runner.cleanup import Cleaner
from effectgate.runner.runner import Runner, checking_room, note_secrets
from effectgate.runner.slots import Pool, Slot
from effectgate.runner.start import words_of_the_start
from effectgate.runner.worker_handle import Launch, WorkerHandle
from effectgate.runner.workspace import check_room, remove
from effectgate.snapshot import files
from effectgate.snapshot.reader import StateReader
from effectgate.suite.reader import Suite
from effectgate.watch.agent.redirect import private_name
from effectgate.watch.calls import WatchedCall, after_the_first_run, is_a_success, pattern_of
from effectgate.watch.protocol import CallBegins, DatabaseName
from effectgate.watch.summary import judge, without_the_suite
from effectgate.worker.protocol import Call, Go, Remarks, Waiting

MAX_STATEMENTS = 500  # the tests wait meanwhile, and a sweep's time grows with the square of this


class Visitor(NamedTuple):
    folder: str  # of the run
    cleaner: Cleaner
    ignore: Sequence[str]
    jobs: int
    timeout: float
    progress: Callable[[TrialName], None]
    remarks: Remarks

    def visit(
        self, arrival: CallBegins, name: str, launch: Launch, swept: Collection[Hashable]
    ) -> WatchedCall:
        """`swept` are the patterns of the calls that need no second sweep."""
        home = os.path.join(self.folder, "call")
        function = Function("", arrival.label, arrival.label)
        program = Program(function, "nothing", Settings(None, {}), "", frozenset(), (os.getcwd(),), None)
        program = program._replace(is_watching=True)
        new_worker = functools.partial(
            WorkerHandle, cleaner=self.cleaner, launch=launch, remarks=self.remarks
        )
        slots = [Slot(n, home, program, self.timeout, new_worker) for n in range(max(2, self.jobs))]
        visit = WatchedCall(arrival.test, arrival.label, name)
        try:
            with closing(Pool(slots, self.jobs)) as pool:
                start = os.path.join(home, "start")
                first = self._explore(arrival, slots[0], start)
                visit = after_the_first_run(visit, first, arrival.other_threads)
                if not visit.result and not any(each.writes and each.on_disk for each in first.statements):
                    return visit
                reader = self._reader(slots[0].folder, start)
                if visit.result:
                    note_secrets(self.remarks, reader, start, reader.shapes(start))
                    return visit
                trial = Trial(first, reader.state(slots[0].folder, start), {})
                visit = visit._replace(pattern=pattern_of(trial, self.ignore))
                if visit.pattern is None or visit.pattern in swept:
                    return visit
                case = visit.as_a_case(positive=is_a_success(first))
                suite = Suite(name, program, Script(()), {}, (), tuple(self.ignore), (), (case,))
                note_secrets(self.remarks, reader, start, tables := reader.shapes(start))
                ready = Start(start, start, True, tables, {}, words_of_the_start(start, tables, reader))
                after_each = checking_room(self.folder, self.progress)
                runner = Runner(suite, ready, pool, reader, self.timeout, after_each, self.remarks)
                return visit._replace(result=_sweep(runner, first))
        except CannotRun as error:
            check_room(self.folder)  # if there is none, that is the cause
            return visit.with_doubt(str(error), error.cause)
        finally:
            remove(home)

    def _explore(self, arrival: CallBegins, slot: Slot, start: str) -> Outcome:
        """A first clean run. Each database is added to the start as the call opens it."""
        os.makedirs(start)
        for source, image in arrival.images.items():
            with open(os.path.join(start, private_name(source)), "wb") as file:
                file.write(image)
        worker = slot.worker()
        folders.refill(slot.folder, start)
        answer = worker.ask(Call({}, explores=True), self.timeout)
        while isinstance(answer, Waiting):
            name = private_name(DatabaseName(answer.database))
            if os.path.isfile(real := os.path.realpath(answer.database)):
                if not folders.copy_database(real, os.path.join(start, name)):
                    raise CannotRun(f"{real} changed while it was copied; stop its other writer")
                files.recover(start)
                folders.copy_database(os.path.join(start, name), os.path.join(slot.folder, name))
            answer = worker.ask(Go(), self.timeout)
        return answer

    def _reader(self, folder: str, start: str) -> StateReader:
        """A report names the tables of one database without its file: the first that the call changes."""
        files.recover(folder)
        names = files.databases(folder)
        changed = [n for n in names if not files.same_bytes(os.path.join(folder, n), os.path.join(start, n))]
        ignore = [*self.ignore, *(f"{name}:{table}" for name in names for table in self.ignore)]
        return StateReader(next(iter(changed or names), ""), (), ignore)


def _sweep(runner: Runner, first: Outcome) -> Result:
    (case,) = runner.suite.cases
    if (count := first.statement_count - first.inner_rows) > MAX_STATEMENTS:
        raise CannotRun(f"it runs {count:,} statements, and the limit is {MAX_STATEMENTS}; use less data")
    # Anew, since the clock may have had to tick past a time that the start holds.
    clean = runner.run(runner.pool.slots[0], Clean(case.id), Call({}, lingers=lingering_time(runner)))
    if clean.outcome.manner != first.manner:
        raise CannotRun("clean runs differ in how they end; make the call repeatable")
    if doubt := doubt_about_late_work(case, clean, runner.suite):
        raise CannotRun(without_the_suite(doubt).reason, cause=Cause.THREAD)
    history = History(case, clean, True, runner.start.words)
    (history,) = sweep(runner, [history], [], None, lambda *_: None)
    return Result(case, history.clean, judge(history, learn([history], runner.suite), runner.suite))
