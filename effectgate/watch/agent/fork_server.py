"""The fork server is a copy of the tests' process, made as a call begins. It forks that call's workers."""

import _socket
import gc
import os
import posix
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BufferedReader, BufferedWriter, FileIO
from typing import Any, BinaryIO, NamedTuple, NoReturn

from effectgate.model.errors import Cause, because, inconclusive, own_fault_in_one_line
from effectgate.model.outcome import CallSummary, Ending, Outcome, Remarks
from effectgate.model.statement import Place
from effectgate.watch.agent import call_secrets, descriptors, real_connections, threads
from effectgate.watch.agent.frameworks import libraries
from effectgate.watch.agent.redirect import Redirector, can_move
from effectgate.watch.protocol import DatabaseName
from effectgate.worker import loader, main, protocol, replies, stacks
from effectgate.worker.call import needs_a_loop
from effectgate.worker.faults.hooks import Hooks
from effectgate.worker.patch import functions, no_warnings
from effectgate.worker.sql.recorder import Recorder


class PausedCall(NamedTuple):
    """A call that is about to be made."""

    recorder: real_connections.RealRecorder
    entrance: libraries.Entrance
    function: functions.AnyFunction
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    own_modules: Sequence[str]
    random_state: Any = None  # a fork would forget the tests' seed


def serve_forks(channel: _socket.socket, paused: PausedCall, folder: str) -> NoReturn:
    """Fork a worker for each set of pipes that arrives, until the main process hangs up."""
    workers, pipes = [], []
    try:
        gc.freeze()  # first, since collecting the tests' garbage may delete real files
        posix.setsid()  # Ctrl-C is for the tests
        shared = descriptors.descriptors(but=[channel.fileno()])
        descriptors.replace(shared, folder)
        descriptors.protect_shared_memory()
        _undo_the_runners_hooks()
        can_move()  # once, for every trial
        stacks.floor = sys._getframe()
        while pipes := socket.recv_fds(channel, 1, 4)[1]:  # type: ignore[arg-type]
            if not (worker := no_warnings.fork()):
                channel.close()
                _become_a_worker(pipes, paused, [number for number in shared if number > 2])
            workers.append(worker)
            for pipe in pipes:
                posix.close(pipe)
            channel.sendall(b"%d" % worker)
    except Exception as error:
        if not pipes:  # wait to be asked, since the tests' process may still be writing to this channel
            channel.recv(1)
        channel.sendall(own_fault_in_one_line(error).encode(errors="replace"))
    finally:
        for worker in workers:
            with suppress(OSError):
                posix.kill(worker, signal.SIGKILL)
                posix.waitpid(worker, 0)
        posix._exit(0)


def _undo_the_runners_hooks() -> None:
    sys.settrace(None)  # coverage.py's, or a debugger's
    threading.settrace(None)
    vars(os).update(_exit=posix._exit, fork=posix.fork)  # coverage.py can make these save its data
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _become_a_worker(pipes: Sequence[int], paused: PausedCall, shared: Sequence[int]) -> NoReturn:
    try:
        posix.setsid()
        for number, pipe in enumerate(pipes[:3]):
            posix.dup2(pipe, number)
            posix.close(pipe)
        line = next(iter(pipes[3:]), None)
        # Avoid `open` and `os`. If a mock of them breaks the worker, it must still be able to say so.
        orders, messages = BufferedReader(FileIO(posix.dup(0))), BufferedWriter(FileIO(posix.dup(1), "w"))
        main.serve(messages, lambda: ForkedWorker(orders, messages, line, paused, shared))
    finally:
        posix._exit(2)


class ForkedWorker(main.Worker):
    """A worker that has the tests' code, fixtures and mocks, and makes their call on private databases."""

    def __init__(
        self,
        orders: BinaryIO,
        messages: BinaryIO,
        line: int | None,
        paused: PausedCall,
        shared: Sequence[int],
    ) -> None:
        self.paused, self.shared, self.ending = paused, shared, ""
        super().__init__(orders, messages, line)
        self.random_state = paused.random_state

    def settle_in(self, folder: str) -> Recorder:
        self.places.max_lines = None  # findings are told apart by their whole stack
        for name in self.paused.own_modules:
            if top := sys.modules.get(name.partition(".")[0]):
                self.places.add_own(getattr(top, "__path__", None) or [top.__file__ or ""])
        self.paused.recorder.start_over(self.guard, self.places.current, self.end_with)
        return self.paused.recorder

    def import_for_forking(self, libraries: tuple[str, ...]) -> bool:
        return True

    def in_own_process(self, work: Callable[[Any], None], order: Any) -> None:
        self.forks = not order.explores  # most calls get no second trial, and a large process forks slowly
        super().in_own_process(work, order)

    def call(self, call: protocol.Call) -> None:
        paused = self.paused
        if driver := paused.recorder.other_drivers.driver:
            raise inconclusive(because(Cause.OTHER_DRIVER, driver))
        if call.explores:
            given = paused.function, paused.args, paused.kwargs, paused.entrance in libraries.ENTRANCES
            self.send(Remarks.of(secrets=call_secrets.secrets_of_the_call(*given)))
            paused.recorder.where = self._place_in_a_first_run
        descriptors.replace(self.shared, self.guard.temporary)
        redirector = Redirector(paused.recorder, self._fetch if call.explores else self._refuse_to_fetch)
        redirector.move_all(set_free=libraries.leave_djangos_test_case())
        libraries.restart_threads()
        paused.entrance.ready(*paused.args, **paused.kwargs)
        threads.notice_handovers(lambda: self.end_with(inconclusive(because(Cause.LOST_THREAD))))
        self.loaded = loader.Loaded(self._the_call(libraries.listen_for_messages()), None, None, None)
        super().call(call)

    def _place_in_a_first_run(self) -> Place:
        if secrets := call_secrets.secrets_on_the_stack():
            self.send(Remarks.of(secrets=secrets))
        return self.places.current()

    def _the_call(self, messages: list[str]) -> Callable[[], Any]:
        _, entrance, function, args, kwargs, *_ = self.paused

        def read(reply: Any) -> Any:
            if needs_a_loop(reply):
                return reply
            received = replies.receive(reply)
            if not received.summary:
                return received
            summary = received.summary | ({"messages": messages} if messages else {})
            return replies.Received(summary, summary)  # the response itself holds half the application

        def readable(reply: Any) -> Any:
            self.ending = entrance.status(reply)
            return entrance.readable(reply)

        async def awaited() -> Any:
            reply = readable(await function(*args, **kwargs))
            return read(await reply if hasattr(type(reply), "__await__") else reply)

        def called() -> Any:
            return awaited() if functions.is_async(function) else read(readable(function(*args, **kwargs)))

        vars(called)["__wrapped__"] = function
        return called

    def outcome(self, ended: Ending, hooks: Hooks) -> Outcome:
        is_unfinished = any(tracer.pending and tracer.is_left_open() for tracer in self.recorder.tracers)
        summary = CallSummary(self.ending, frozenset(self.paused.recorder.tables or ()), is_unfinished)
        return super().outcome(ended, hooks)._replace(summary=summary)

    def _fetch(self, source: DatabaseName) -> None:
        """Ask the main process to copy a database. Closing the file here would drop our locks on it."""
        self.ask(protocol.Waiting(database=source.name))

    def _refuse_to_fetch(self, source: DatabaseName) -> None:
        self.refuse(f"open a database that the first clean run did not: {source.name}", "")
