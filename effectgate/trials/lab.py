"""Run trials: refill a folder, make the call, and read the state that was left."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from effectgate.errors import CannotRun
from effectgate.state import files
from effectgate.state.observer import Observer
from effectgate.state.values import State
from effectgate.suite.values import Suite
from effectgate.trials import clock, folders, scratch
from effectgate.trials.benches import Bench, Pool, Stopped
from effectgate.trials.host import Host
from effectgate.trials.janitor import Janitor
from effectgate.trials.names import TrialName
from effectgate.trials.start import prepare
from effectgate.trials.values import Start, Trial
from effectgate.worker.messages import Call, Go, Leave, Outcome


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
    caller: int | None = None  # in a race: the one that makes the call, once both are ready

    def run(
        self, bench: Bench, name: TrialName, call: Call, listed: Mapping[str, int] | None = None
    ) -> Trial:
        # What an import or "before" writes must be looked at first.
        call = call._replace(waits=bool(self.suite.program.before) or not self.start.imports_once)
        lineup = self.line_up(bench, [call] if self.caller is None else [call, call])
        host = lineup.hosts[self.caller or 0]
        if call.pause and self.suite.program.before:
            # In any trial the clock may tick between "before" and the call. A slow run shows what that does.
            clock.wait_for_a_tick(self.observer.clock().now)
        outcome = host.ask(Go() if call.waits else call, self.timeout)
        assert isinstance(outcome, Outcome)
        if call.is_explained:
            outcome = outcome._replace(printed=host.printed.take())
        for other in lineup.hosts:
            if other is not host:
                other.ask(Leave(), self.timeout)
        state = self.look(bench, name, lineup)
        reopened = self.observer.listings(bench.folder, listed or {})
        return Trial(outcome, state, reopened, bench.index, self.observer.clock())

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
            try:
                if call.waits:
                    bench.get_ready('"before"' if before else "the import", call, caller)
            except CannotRun as error:
                if before and caller:
                    error.args = (f'{error}; in a race "before" runs twice, once for each caller',)
                raise
        if (start.imports_once and not before) or files.same_folders(bench.folder, start.folder):
            return Lineup(hosts, start.folder)
        bench.save(bench.own_start)  # what was written so far is not the call's doing
        return Lineup(hosts, bench.own_start)

    def look(self, bench: Bench, name: TrialName, lineup: Lineup) -> State:
        """Read the folder, now that the processes are gone."""
        if bench.is_stopped:
            raise Stopped
        state = self.observer.state(bench.folder, lineup.before, lineup.before != self.start.folder)
        self.after_each(name, bench)
        return state


@contextmanager
def opened(
    suite: Suite, jobs: int, benches: int, timeout: float, progress: Callable[[TrialName], None]
) -> Iterator[Lab]:
    """A lab with its start prepared. No process and no folder outlives it."""
    folder = scratch.make()
    janitor = Janitor(folder)
    pool = Pool([Bench(index, folder, suite.program, timeout, janitor) for index in range(benches)], jobs)
    observer = Observer(suite.program.database, suite.volatile, suite.ignore)

    def after_each(name: TrialName, _: Bench) -> None:
        scratch.check_room(folder)
        progress(name)

    def clean_up() -> None:
        pool.close()
        scratch.remove(folder)
        janitor.dismiss()

    try:
        yield Lab(suite, prepare(suite, pool, observer, folder), pool, observer, timeout, after_each)
    except Exception:
        scratch.check_room(folder)  # if there is none, that is the cause
        raise
    finally:
        try:
            clean_up()
        except KeyboardInterrupt:  # only the first Ctrl-C interrupts
            clean_up()
            raise
