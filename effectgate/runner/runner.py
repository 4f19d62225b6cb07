"""Run trials: refill a folder, make the call, and read the state that was left."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from effectgate.model.errors import CannotRun
from effectgate.model.outcome import Outcome
from effectgate.model.state import Part, State, Table
from effectgate.model.trial import Start, Trial, TrialName
from effectgate.runner import folders
from effectgate.runner.cleanup import Janitor
from effectgate.runner.slots import Bench, Pool, Stopped
from effectgate.runner.start import prepare, wait_for_a_tick
from effectgate.runner.worker_handle import Host, new_interpreter
from effectgate.runner.workspace import check_room, make, remove
from effectgate.snapshot import files
from effectgate.snapshot.reader import Observer
from effectgate.suite.reader import Suite
from effectgate.worker.protocol import Call, Go, Leave, Remarks

RESTARTED = 2  # the worker that imports anew for each call. A race has the callers 0 and 1.
TWICE_IN_A_RACE = '; in a race "before" runs twice, once for each caller'


class Lineup(NamedTuple):
    hosts: Sequence[Host]  # by caller
    before: str  # the folder to compare with afterwards


class Lab(NamedTuple):
    suite: Suite
    start: Start
    pool: Pool
    observer: Observer
    timeout: float
    after_each: Callable[[TrialName, Bench], None]  # while the trial's folder is still as it was left
    remarks: Remarks
    caller: int | None = None  # in a race: the one that makes the call, once both are ready

    def run(
        self,
        bench: Bench,
        name: TrialName,
        call: Call,
        listed: Mapping[str, int] | None = None,
        is_resent: Callable[[Outcome], bool] = lambda _: False,
    ) -> Trial:
        # What an import or "before" writes must be looked at first.
        call = call._replace(waits=bool(self.suite.program.before) or not self.start.imports_once)
        lineup = self.line_up(bench, [call] if self.caller is None else [call, call])
        host = lineup.hosts[self.caller or 0]
        if call.pause and self.suite.program.before:
            # In any trial the clock may tick between "before" and the call. A slow run shows what that does.
            wait_for_a_tick(self.observer.clock().now)
        outcome = self._outcome_of(call, host)
        for other in lineup.hosts:
            if other is not host:
                other.ask(Leave(), self.timeout)
        state = self.look(bench, lineup)
        reopened = self.observer.listings(bench.folder, listed or {})
        resend = self._resend(bench, name, call, lineup, state) if is_resent(outcome) else None
        self.after_each(name, bench)
        return Trial(outcome, state, reopened, bench.index, self.observer.clock(), resend)

    def line_up(self, bench: Bench, calls: Sequence[Call]) -> Lineup:
        """Refill the folder. A call that waits for Go is brought up to that point."""
        start, before = self.start, self.suite.program.before
        for caller in range(len(calls)):
            if start.imports_once and not bench.host(caller).imported:
                bench.run_import(start.import_source, caller)
            if bench.host(caller).libraries != start.libraries:
                bench.preload(start.libraries, start.folder, caller)
        hosts = [bench.host(caller) for caller in range(len(calls))]
        folders.refill(bench.folder, start.folder if start.imports_once else start.import_source)
        folders.empty(bench.temporary, keep=bench.imports_temporaries if start.imports_once else ())
        for caller, call in enumerate(calls):
            if call.waits:
                self._get_ready(bench, call, caller, TWICE_IN_A_RACE if before and caller else "")
        if (start.imports_once and not before) or files.same_folders(bench.folder, start.folder):
            return Lineup(hosts, start.folder)
        bench.save(bench.own_start)  # what was written so far is not the call's doing
        note_secrets(self.remarks, self.observer, bench.own_start, start.tables)
        return Lineup(hosts, bench.own_start)

    def look(self, bench: Bench, lineup: Lineup) -> State:
        """Read the folder, now that the processes are gone."""
        if bench.is_stopped:
            raise Stopped
        return self.observer.state(bench.folder, lineup.before, lineup.before != self.start.folder)

    def _get_ready(self, bench: Bench, call: Call, caller: int, why_it_may_fail: str) -> None:
        try:
            bench.get_ready('"before"' if self.suite.program.before else "the import", call, caller)
        except CannotRun as error:
            error.args = (f"{error}{why_it_may_fail}",)
            raise

    def _outcome_of(self, call: Call, host: Host) -> Outcome:
        outcome = host.ask(Go() if call.waits else call, self.timeout)
        assert isinstance(outcome, Outcome)
        return outcome._replace(printed=host.printed.take()) if call.is_explained else outcome

    def _resend(self, bench: Bench, name: TrialName, first: Call, lineup: Lineup, left: State) -> Trial:
        """The same request in a new process, with no fault, on the folder as it was left."""
        caller = RESTARTED if self.start.restarts else 0
        host, left_out = bench.host(caller), frozenset[Part]()
        call = first._replace(fault=None, waits=first.waits or not host.imported)
        if call.waits:
            self._get_ready(bench, call, caller, f'; with "retried" it runs again, on what {name} left')
        if lineup.before != self.start.folder:
            bench.save(bench.second_start)
            first_time = self.observer.state(lineup.before, self.start.folder)
            second_time = self.observer.state(bench.second_start, lineup.before, start_varies=True)
            left_out = frozenset(part for part, _ in second_time.key ^ left.key if part in first_time.changes)
        outcome = self._outcome_of(call, host)
        return Trial(outcome, self.look(bench, lineup), {}, left_out=left_out)


@contextmanager
def opened(
    suite: Suite,
    jobs: int,
    benches: int,
    timeout: float,
    progress: Callable[[TrialName], None],
    remarks: Remarks,
) -> Iterator[Lab]:
    """A lab with its start prepared. No process and no folder outlives it."""
    with workplace() as (folder, janitor, at_the_end):
        program = suite.program
        new_host = functools.partial(Host, janitor=janitor, launch=new_interpreter, remarks=remarks)
        pool = Pool([Bench(n, folder, program, timeout, new_host) for n in range(benches)], jobs)
        at_the_end.append(pool.close)
        observer = Observer(program.database, suite.volatile, suite.ignore)
        start = prepare(suite, pool, observer, folder)
        note_secrets(remarks, observer, start.folder, start.tables)
        yield Lab(suite, start, pool, observer, timeout, checking_room(folder, progress), remarks)


def note_secrets(remarks: Remarks, observer: Observer, start: str, tables: Mapping[Part, Table]) -> None:
    remarks.secrets.update(observer.secrets(start, tables))
    remarks.columns.update({str(part): table.columns for part, table in tables.items()})


def checking_room(folder: str, progress: Callable[[TrialName], None]) -> Callable[[TrialName, Bench], None]:
    def after_each(name: TrialName, _: Bench) -> None:
        check_room(folder)
        progress(name)

    return after_each


@contextmanager
def workplace() -> Iterator[tuple[str, Janitor, list[Callable[[], object]]]]:
    """A temporary folder, its janitor, and a list for what must end before they do."""
    folder = make()
    janitor = Janitor(folder)
    at_the_end: list[Callable[[], object]] = []

    def clean_up() -> None:
        for end in at_the_end:
            end()
        remove(folder)
        janitor.dismiss()

    try:
        yield folder, janitor, at_the_end
    except Exception:
        check_room(folder)  # if there is none, that is the cause
        raise
    finally:
        try:
            clean_up()
        except KeyboardInterrupt:  # only the first Ctrl-C interrupts
            clean_up()
            raise
