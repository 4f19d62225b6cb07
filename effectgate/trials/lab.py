"""Make isolated calls, several at a time, and say how each one ended."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from effectgate.trials import folders
from effectgate.values import MAX_LISTED_ROWS, Call, CannotRun, Listing, Outcome, Table, Trial
from effectgate.trials.host import Host, may_fork
from effectgate.state.observer import Observer
from effectgate.suite.reader import Suite, misnamed
from effectgate.terminal import Progress

Item = TypeVar("Item")
Done = TypeVar("Done")


class Stopped(Exception):
    """Another thread has ended the run."""


class Lab:
    """The scratch folder, the start state, and the benches that trials run on."""

    def __init__(self, suite: Suite, jobs: int, benches: int, timeout: float) -> None:
        self.suite, self.jobs, self.timeout = suite, jobs, timeout
        self.import_timeout = max(6 * timeout, 5)
        self.observer = Observer(suite.program.database, suite.volatile, suite.ignore)
        self.progress = Progress()
        self.keep: dict[str, str] = {}  # where to save the folder of the trial with this name
        self.stopping = False
        self.imports_once = False
        self.tables: dict[str, Table] = {}
        self.start_rows: dict[str, Listing] = {}
        self.scratch = folders.scratch_path()
        self.before_import = os.path.join(self.scratch, "before-import")
        self.start = self.import_source = os.path.join(self.scratch, "start")
        self.benches = [Bench(self, index) for index in range(benches)]

    def close(self) -> None:
        self.progress.clear()
        for bench in self.benches:
            bench.close()
        if os.path.exists(self.scratch):
            folders.remove(self.scratch)

    def prepare(self) -> None:
        """Run the setup and the import. What they leave is the start."""
        os.mkdir(self.scratch, 0o700)
        first = self.benches[0]
        for bench in self.benches:
            bench.host()  # so that the interpreters start side by side
        first.set_up()
        first.save(self.before_import)
        forkable = self.map(lambda _, bench: bench.run_import(self.before_import), self.benches)
        self.imports_once = forkable[0]
        if not self.imports_once:
            for bench in self.benches:
                bench.close()
        if folders.same_folders(first.folder, self.before_import):
            self.start = self.import_source = self.before_import
        else:
            first.save(self.start)
            self._choose_import_source()
        self._read_start()

    def _read_start(self) -> None:
        try:
            self.tables = self.observer.tables(self.start)
        except (sqlite3.Error, UnicodeError) as error:
            raise CannotRun(f"{self.suite.label}: setup: the database can't be read: {error}") from None
        only_start = self.suite._replace(cases=(), volatile=(), ignore=())
        if mistake := misnamed(only_start, {name: [table] for name, table in self.tables.items()}):
            raise CannotRun(mistake)
        limits = {name: MAX_LISTED_ROWS for name, table in self.tables.items() if table.masked}
        self.start_rows = self.observer.listings(self.start, limits | listing_limits(self.suite.start))
        # Or else a call that sets a time would change nothing now, and something a second later.
        if mentions_the_clock(
            row for n in limits.keys() & self.start_rows for row in self.start_rows[n].rows
        ):
            wait_for_the_next_second()

    def _choose_import_source(self) -> None:
        """Later imports see the start, as a restart would, unless they would change it again."""
        first = self.benches[0]
        for bench in self.benches:
            bench.close()
        try:
            first.run_import(self.start)
            first.close()
            repeatable = not self.observer.state(first.folder, self.start).changes
        except CannotRun:
            repeatable = False
        if not repeatable:
            self.import_source = self.before_import

    def map(
        self,
        work: Callable[["Bench", Item], Done],
        items: Sequence[Item],
        until: Callable[[Done], bool] = lambda _: False,
    ) -> list[Done]:
        """Results in the items' order, ending with the first for which `until` holds."""
        done: dict[int, Done] = {}
        errors: list[BaseException] = []
        last = len(items)
        count = min(self.jobs, len(self.benches), len(items))
        later = iter(range(count, len(items)))
        taking = threading.Lock()

        def serve(bench: Bench) -> None:
            nonlocal last
            index = bench.index
            try:
                while index < last:
                    done[index] = work(bench, items[index])
                    with taking:
                        if until(done[index]):
                            last = min(last, index + 1)
                        index = next(later, last)
            except BaseException as error:
                errors.insert(0 if isinstance(error, KeyboardInterrupt) else len(errors), error)
                self._stop()

        threads = [threading.Thread(target=serve, args=(bench,)) for bench in self.benches[1:count]]
        try:
            for thread in threads:
                thread.start()
            serve(self.benches[0])
            for thread in threads:
                thread.join()
        except BaseException:  # Ctrl-C
            self._stop()
            for thread in threading.enumerate():
                if thread in threads:
                    thread.join()
            raise
        if errors:
            raise errors[0]
        return [done[index] for index in range(last)]

    def _stop(self) -> None:
        self.stopping = True
        for bench in self.benches:
            for host in list(bench.hosts.values()):
                host.kill()


class Bench:
    """One folder and its workers. The path is fixed, since Django keeps what it saw at import."""

    def __init__(self, lab: Lab, index: int) -> None:
        self.lab, self.index = lab, index
        home = os.path.join(lab.scratch, str(index))
        self.folder, self.temporary = os.path.join(home, "trial"), os.path.join(home, "temporary")
        self.own_start = os.path.join(home, "start")
        self.baseline = ""
        self.hosts: dict[int, Host] = {}  # by caller: a race has two
        self.imports_temporaries: set[str] = set()

    def host(self, caller: int = 0) -> Host:
        if caller not in self.hosts or self.hosts[caller].closed.is_set():
            for folder in (self.folder, self.temporary):
                os.makedirs(folder, exist_ok=True)
            lifetime = int(min(20 * self.lab.import_timeout, 10**8))
            program = self.lab.suite.program
            self.hosts[caller] = Host((program, self.folder, self.temporary, may_fork(), lifetime))
        if self.lab.stopping:
            raise Stopped
        return self.hosts[caller]

    def close(self) -> None:
        for host in self.hosts.values():
            host.close()

    def save(self, target: str) -> None:
        folders.refill(target, self.folder)
        folders.recover(target)

    def set_up(self) -> None:
        setup = self.lab.suite.setup
        if not isinstance(setup, str):
            answer = self.host().ask(("setup", setup), self.lab.import_timeout)
            if answer.outcome and answer.outcome.ended != "returned":
                raise self._did_not_finish("the setup", answer.outcome)
        elif not folders.copy_database(setup, os.path.join(self.folder, self.lab.suite.program.database)):
            raise CannotRun(f"{setup} changed while it was copied; stop its writer, or use a backup")

    def run_import(self, source: str, caller: int = 0) -> bool:
        """Import in the worker itself, and say whether calls can be forked from it."""
        host = self.host(caller)
        folders.refill(self.folder, source)
        answer = host.ask(("import", None), self.lab.import_timeout)
        if answer.outcome:
            raise self._did_not_finish("the import", answer.outcome)
        host.imported = True
        self.imports_temporaries.update(os.listdir(self.temporary))
        return bool(answer.detail)

    def _did_not_finish(self, what: str, outcome: Outcome) -> CannotRun:
        how = f"ended its process with status {outcome.exit_status}; run it alone to see why"
        if outcome.ended == "timed out":
            how = f"did not finish in {self.lab.import_timeout:g} s; if it is slow, raise --timeout"
        return CannotRun(f"{self.lab.suite.program.function.label}: {what} {how}")

    def line_up(self, calls: Sequence[Call]) -> list[Host]:
        """Refill the folder. A call that waits for a word to start is brought up to that point."""
        lab = self.lab
        for caller in range(len(calls)):
            if lab.imports_once and not self.host(caller).imported:
                self.run_import(lab.import_source, caller)
        hosts = [self.host(caller) for caller in range(len(calls))]
        folders.refill(self.folder, lab.start if lab.imports_once else lab.import_source)
        folders.empty(self.temporary, keep=self.imports_temporaries if lab.imports_once else ())
        for host, call in zip(hosts, calls):
            if call.takes_turns or not lab.imports_once:
                if outcome := host.ask(("call", call), lab.import_timeout).outcome:
                    raise self._did_not_finish("the import", outcome)
        self.baseline = lab.start
        if not lab.imports_once and not folders.same_databases(self.folder, lab.start):
            self.save(self.own_start)  # what this import wrote is not the call's doing
            self.baseline = self.own_start
        return hosts

    def run(self, name: str, call: Call, listed: Mapping[str, int] | None = None) -> Trial:
        (host,) = self.line_up([call])
        answer = host.ask(("call", call) if self.lab.imports_once else 0, self.lab.timeout)
        assert answer.outcome
        return self.look(name, answer.outcome, listed)

    def look(self, name: str, outcome: Outcome, listed: Mapping[str, int] | None = None) -> Trial:
        """Read the folder, now that the processes are gone."""
        lab = self.lab
        if lab.stopping:
            raise Stopped
        state = lab.observer.state(self.folder, self.baseline, self.baseline != lab.start)
        if name in lab.keep:
            self.save(lab.keep[name])
        lab.progress.tick(name)
        return Trial(outcome, state, lab.observer.listings(self.folder, listed or {}), self.index)


def listing_limits(tables: Mapping[str, Sequence[object]]) -> dict[str, int]:
    return {name: len(rows) + MAX_LISTED_ROWS for name, rows in tables.items()}


def mentions_the_clock(texts: Iterable[str]) -> bool:
    """Whether any text may hold the time in whole seconds, on which two quick runs agree."""
    recent = "|".join(str(int(time.time() - age) // 1000) for age in (0, 1000))
    pattern = re.compile(rf"\d\d:\d\d:\d\d(?![.\d])|\b({recent})\d{{3}}\b(?!\.\d\d)")
    return any(map(pattern.search, texts))


def wait_for_the_next_second() -> None:
    time.sleep(1.02 - time.time() % 1)
