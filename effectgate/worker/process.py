"""The process that runs the user's code. It imports it once, and forks for each call.

Orders arrive as pickles on one pipe, and messages go back on another. No file is written, since
the disk fault would hit it too.
"""

import gc
import os
import pickle
import random
import signal
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, BinaryIO, NamedTuple, NoReturn

from effectgate.worker import faults as inject
from effectgate.judging import claims as replies
from effectgate.state import observer as snapshot
from effectgate.values import (
    Call,
    CannotRun,
    Fault,
    Function,
    Listing,
    Observation,
    Outcome,
    Program,
    Raised,
    Script,
    Settings,
    kit_fault,
)
from effectgate.worker.guards import Guard
from effectgate.worker.loader import Loader
from effectgate.worker.probe import NativeCursor, Probe, watch_of

MAX_ERROR_LENGTH = 1000


class Loaded(NamedTuple):
    function: Callable[..., Any]
    connect: Callable[..., Any] | None


class Worker:
    def __init__(self, orders: BinaryIO, messages: BinaryIO) -> None:
        self.orders, self.messages, self.sending = orders, messages, threading.RLock()
        self.program: Program
        self.program, folder, temporary, self.forks, self.lifetime = pickle.load(orders)
        self.path = os.path.join(folder, self.program.database)
        self.loaded: Loaded | None = None
        self.random_state: Any = None

        self.loader = Loader(self.program)
        os.chdir(folder)
        os.environ["EFFECTGATE_DATABASE"] = self.path
        os.environ.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP", "SQLITE_TMPDIR"), temporary))
        if "tempfile" in sys.modules:
            vars(sys.modules["tempfile"])["tempdir"] = None
        sys.argv = [self.program.function.source]
        self.guard = Guard(folder, temporary, self.program.allow, self.refuse)
        self.probe = Probe(self.guard, self.loader.current_lines)
        self.probe.install()
        self.guard.install()

    def serve(self) -> None:
        while True:
            order, detail = pickle.load(self.orders)
            if order == "import":
                self.send("ready", self.import_for_forking())
            elif isinstance(detail, Script):  # plain SQL leaves nothing behind in this process
                self.run_script(detail)
                self.send("ready", 0)
            else:
                self.in_own_process(self.call if order == "call" else self.set_up, detail)

    def send(self, kind: str, detail: object) -> None:
        with self.sending:
            self.messages.write(pickle.dumps((kind, detail)))
            self.messages.flush()

    def wait(self, kind: str, detail: int) -> int:
        self.send(kind, detail)
        return int(pickle.load(self.orders))

    def give_up(self, reason: str) -> NoReturn:
        try:
            self.send("cannot run", reason)
        finally:
            os._exit(2)

    def refuse(self, deed: str, remedy: str) -> NoReturn:
        where = next(iter(self.loader.current_lines()), "the setup or import")
        self.give_up(f"guard: {where} tried to {deed}. Nothing was touched; {remedy}")

    def in_own_process(self, work: Callable[[Any], None], detail: object) -> None:
        if self.forks:
            gc.freeze()  # or each collection in the child would copy every page
            self.guard.kit_is_forking = True
            child = os.fork()
            self.guard.kit_is_forking = False
            if child:
                self.send("exited", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
                return
        if sys.platform != "win32":
            signal.alarm(self.lifetime)  # in case the kit is killed, and can't end a hang
            os.register_at_fork(after_in_child=self.detach)
        work(detail)
        os._exit(0)

    def detach(self) -> None:
        """A process that the user's code forks is no part of the trial."""
        self.probe.recording, self.probe.interference = False, inject.Interference()
        silence(self.orders.fileno(), self.messages.fileno())

    def load(self) -> Loaded:
        connection = self.program.connection
        function = self.loader.load(self.program.function)
        return Loaded(function, self.loader.load(connection) if type(connection) is Function else None)

    def import_for_forking(self) -> bool:
        """Import, and say whether a fork is now as good as a new process."""
        untouched = random.getstate()
        self.loaded = self.load()
        if random.getstate() != untouched:  # a fork would forget the code's own seed
            self.random_state = random.getstate()
        if self.probe.has_connection():
            gc.collect()  # it may only have been dropped
        return self.forks and not self.probe.has_connection() and threading.active_count() == 1

    def set_up(self, setup: Function) -> None:
        function = self.loader.load(setup)
        try:
            self._call_user_code(function, [self.path], {})
        except BaseException as error:
            raise CannotRun(f"{setup.label}: setup failed: {self.loader.explain(error)}") from None
        end_threads()
        if any(watch.is_left_open() for watch in self.probe.watches):
            raise CannotRun(f"{setup.label}: setup left a transaction open; commit it")
        self.send("outcome", Outcome("returned"))

    def run_script(self, script: Script) -> None:
        if not script.statements:
            return
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
            for place, sql in script.statements:
                try:
                    connection.execute(sql).fetchall()
                except (sqlite3.Error, sqlite3.Warning) as error:
                    raise CannotRun(f"{place}: setup failed: {error}; correct this SQL") from None
            if connection.in_transaction:
                raise CannotRun(f"{place}: setup left a transaction open; add a COMMIT")

    def connect(self, loaded: Loaded) -> Any:
        how = self.program.connection
        try:
            if isinstance(how, Settings):
                return connect_with(self.path, how)
            assert loaded.connect
            return loaded.connect(self.path)
        except BaseException as error:
            label = how.label if isinstance(how, Function) else '"connection"'
            raise CannotRun(f"{label}: connecting failed: {self.loader.explain(error)}") from None

    def call(self, call: Call) -> None:
        imported_now = self.loaded is None
        loaded = self.loaded or self.load()
        if self.random_state:
            random.setstate(self.random_state)
        receives = self.program.receives
        first = []
        if receives != "nothing":
            first = [self.connect(loaded) if receives == "connection" else self.path]
        interference = self.interference(call.fault)
        if imported_now or call.takes_turns:
            length = self.wait("ready", 0)
            if call.takes_turns:
                interference = inject.Turns(length, lambda count: self.wait("paused", count))
        observe = None
        if call.observed_tables is not None and first and isinstance(first[0], sqlite3.Connection):
            observe = observer(first[0], call.observed_tables)

        reply = raised = None
        self.loader.enter(loaded.function)
        self.probe.start(interference)
        try:
            reply = self._call_user_code(loaded.function, first, call.arguments)
        except BaseException as error:
            raised = self.describe(error, loaded.function)
        self.loader.coroutine = None
        end_threads()
        self.probe.stop()  # first, since even repr() of a reply can run statements

        observation = observe() if observe else None
        suspects = [watch for watch in self.probe.watches if watch.is_left_open()]
        reply = replies.encode(reply)
        if suspects:  # a dropped connection keeps its transaction until it is collected
            gc.unfreeze()
            gc.collect()
            suspects = [watch for watch in suspects if watch.is_left_open()]
        outcome = self.outcome("raised" if raised else "returned", interference)._replace(
            reply=reply,
            raised=raised,
            left_open=bool(suspects),
            opened_by=suspects[0].opened_by if suspects else None,
            observation=observation,
        )
        self.send("outcome", outcome)

    def _call_user_code(
        self, function: Callable[..., Any], first: list[Any], arguments: dict[str, Any]
    ) -> Any:
        reply = function(*first, **arguments)
        if not hasattr(type(reply), "__await__"):
            return reply
        import asyncio

        async def awaited() -> Any:
            return await reply

        self.loader.coroutine = reply
        return asyncio.run(awaited())

    def describe(self, error: BaseException, function: Callable[..., Any]) -> Raised:
        text = replies.safely(str, error)[:MAX_ERROR_LENGTH]
        # Python words a mismatch of arguments this way. It would satisfy "raises": "Exception".
        name = getattr(function, "__qualname__", "")
        if type(error) is TypeError and text.startswith(f"{name}() ") and " argument" in text:
            raise CannotRun(
                f'{self.program.function.label}: {text}; correct the case\'s "request", '
                f'or "receives", which is "{self.program.receives}"'
            )
        names = [
            name
            for cls in type(error).__mro__[:-1]
            for name in (cls.__name__, cls.__qualname__, f"{cls.__module__}.{cls.__qualname__}")
        ]
        return Raised(tuple(names), text, self.loader.line_of(error))

    def outcome(self, ended: str, interference: inject.Interference) -> Outcome:
        return Outcome(
            ended,
            statements=tuple(self.probe.statements),
            statement_count=self.probe.count,
            fault_came_due=interference.came_due,
        )

    def interference(self, fault: Fault | None) -> inject.Interference:
        if fault is None:
            return inject.Interference()
        if fault.kind == "error":
            return inject.Error(fault)
        if fault.kind == "kill":
            return inject.Kill(fault, self.die)
        if sys.platform != "win32" and fault.kind == "disk":
            return inject.Disk(fault)
        return inject.Lock(fault, self.probe.databases)

    def die(self) -> None:
        with self.sending:
            self.send("outcome", self.outcome("killed", self.probe.interference))
            os.kill(os.getpid(), signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)


def connect_with(path: str, settings: Settings) -> sqlite3.Connection:
    options: dict[str, Any] = {"isolation_level": settings.isolation_level}
    if sys.version_info >= (3, 12):  # Python has announced that its default will change
        options["autocommit"] = sqlite3.LEGACY_TRANSACTION_CONTROL
    connection: sqlite3.Connection = sqlite3.connect(path, **options)
    for name, value in settings.pragmas.items():
        literal = snapshot.quote(value, "'")
        connection.execute(f"PRAGMA {snapshot.quote(name)} = {literal}").fetchall()
    return connection


def observer(connection: sqlite3.Connection, tables: tuple[str, ...]) -> Callable[[], Observation]:
    """Read the settings now. The result reads the rest once the call is over."""
    watch = watch_of(connection)

    def rows() -> dict[str, Listing]:
        found = {}
        for table in tables:
            with watch.unseen(), suppress(sqlite3.Error, ValueError):
                found[table] = snapshot.listing(NativeCursor(connection), table)
        return found

    autocommit = getattr(connection, "autocommit", -1)
    settings: dict[str, Any] = {
        "isolation_level": connection.isolation_level,
        "autocommit": autocommit if isinstance(autocommit, bool) else "legacy",
    }
    for name in ("foreign_keys", "journal_mode", "synchronous"):
        with watch.unseen(), suppress(sqlite3.Error):
            settings[name] = replies.encode(NativeCursor(connection).execute(f"PRAGMA {name}").fetchone()[0])
    watch.rows_after_error = rows
    return lambda: Observation(settings, watch.connection() is not None and connection.in_transaction, rows())


def end_threads() -> None:
    """As at interpreter exit: executors shut down, and other non-daemon threads are joined."""
    if threading.active_count() > 1:
        gc.collect()  # an object that was dropped may stop its thread when it is collected
        vars(threading)["_shutdown"]()


def silence(*descriptors: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(null, descriptor)
    os.close(null)


def main() -> NoReturn:
    """Serve until the kit hangs up. What the user's code prints goes nowhere."""
    try:
        pipes = open(os.dup(0), "rb"), open(os.dup(1), "wb")
        silence(0, 1, 2)
        sys.stdout = sys.stderr = open(2, "w", encoding="utf-8", errors="replace", closefd=False)
        worker = Worker(*pipes)
        try:
            worker.serve()
        except CannotRun as error:
            worker.give_up(str(error))
        except Exception as error:
            worker.give_up(kit_fault(error))
    finally:
        os._exit(2)


if __name__ == "__main__":
    main()
