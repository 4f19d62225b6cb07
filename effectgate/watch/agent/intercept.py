"""In the tests' own process: stop at each call, have it swept, then let it go on."""

import _socket
import functools
import posix
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from random import getstate
from signal import ITIMER_REAL, SIGKILL, setitimer
from types import FunctionType, ModuleType
from typing import Any

from effectgate.model.errors import own_fault_in_one_line
from effectgate.model.outcome import CallSummary
from effectgate.watch import protocol
from effectgate.watch.agent import fork_server, threads, writers
from effectgate.watch.agent.fork_server import PausedCall
from effectgate.watch.agent.frameworks import libraries
from effectgate.watch.agent.frameworks.libraries import Entrance
from effectgate.watch.agent.real_connections import RealRecorder
from effectgate.watch.protocol import CallBegins, CallEnded, Hooked, RunningTest, Unswept, ending_with
from effectgate.worker import stacks
from effectgate.worker.faults import sleeps
from effectgate.worker.guards import c_openers
from effectgate.worker.patch.functions import AnyFunction, is_a_generator, is_async, replace
from effectgate.worker.patch.imports import replace_in
from effectgate.worker.patch.no_warnings import fork


def install(folder: str, functions: Sequence[str]) -> None:
    """Call it before any connection is opened."""
    recorder = RealRecorder()
    recorder.install()
    c_openers.install(recorder)
    recorder.guard.allow = ("files", "network", "subprocess")  # until a trial has a guard of its own
    sleeps.install()
    libraries.install()
    threads.install()
    recorder.on_other_write = writers.Writers(folder).note
    calls = Calls(folder, recorder, [function.partition(":")[0] for function in functions])
    recorder.on_background_write = calls.note_unswept
    for entrance in list(map(_entrance_for, functions)) or libraries.ENTRANCES:
        replace_in(entrance.module, functools.partial(calls.hook, entrance))


def _entrance_for(function: str) -> Entrance:
    module, _, name = function.partition(":")
    return Entrance(module, name, lambda *args, **kwargs: name, _kind_of)


def _kind_of(reply: object) -> str:
    is_plain = reply is None or type(reply) is bool
    return f"the reply {reply}" if is_plain else f"a reply of type {type(reply).__name__}"


class Calls:
    def __init__(self, folder: str, recorder: RealRecorder, own_modules: Sequence[str]) -> None:
        self.folder, self.recorder, self.own_modules = folder, recorder, own_modules
        self.one_at_a_time = threading.Lock()  # only the outermost call counts, even across threads
        self.unswept: set[object] = set()

    def note_unswept(self, label: str, tables: frozenset[str] | None) -> None:
        if (label, tables) not in self.unswept:
            self.unswept.add((label, tables))
            protocol.tell(self.folder, Unswept(_test(), label, tables))

    def hook(self, entrance: Entrance, module: ModuleType) -> dict[str, object]:
        *path, name = entrance.name.split(".")
        owner = functools.reduce(lambda outer, part: getattr(outer, part, None), path, module)  # type: ignore[arg-type, return-value]
        found, problem = getattr(owner, name, None), None
        if type(getattr(found, "__func__", found)) is FunctionType:
            replace(owner, name, functools.partial(self._stand_in, entrance))
        elif found is None:
            problem = f"{entrance.module} has no {entrance.name}"
        else:
            problem = f"that is a {type(found).__name__}; name a function or method written in Python"
        if self.own_modules:
            protocol.tell(self.folder, Hooked(f"{entrance.module}:{entrance.name}", problem))
        return {}

    def _stand_in(self, entrance: Entrance, function: AnyFunction) -> AnyFunction:
        def real_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> RealCall:
            paused = PausedCall(self.recorder, entrance, function, args, kwargs, self.own_modules)
            return RealCall(self, paused)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with real_call(args, kwargs) as call:
                return call.replied(await function(*args, **kwargs))

        def called(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with real_call(args, kwargs) as call:
                return call.replied(function(*args, **kwargs))

        def delegated(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return (yield from called(*args, **kwargs))

        return awaited if is_async(function) else delegated if is_a_generator(function) else called


class RealCall:
    """Wraps the test's own call. A @contextmanager would change an exception that passes through it."""

    def __init__(self, calls: Calls, paused: PausedCall) -> None:
        self.calls, self.folder, self.recorder, self.paused = calls, calls.folder, calls.recorder, paused
        self.caller, self.ending, self.failure = posix.getpid(), "", ""

    def __enter__(self) -> "RealCall":
        self.is_outermost = self.calls.one_at_a_time.acquire(blocking=False)
        self.overlaps = not self.is_outermost and not threads.is_part_of_the_call()
        self.writes_before = self.recorder.writes
        if self.is_outermost:
            threads.begin_a_call()
            self.recorder.tables = set()
            try:
                self._wait_for_the_sweep()
            except Exception as error:  # the real call is made all the same
                self.failure = own_fault_in_one_line(error)
            except BaseException as interruption:
                self.__exit__(type(interruption))
                raise
        return self

    def replied(self, reply: Any) -> Any:
        with suppress(Exception):  # a mock may have made it anything
            self.ending = self.paused.entrance.status(reply)
        return reply

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if self.overlaps and self.recorder.writes != self.writes_before:
            self.calls.note_unswept(_label(self.paused), None)
        if not self.is_outermost:
            return
        threads.end_the_call()
        tables, self.recorder.tables = frozenset(self.recorder.tables or ()), None
        if driver := self.recorder.other_drivers.driver:
            tables |= {driver}  # we can't see which tables it wrote to
        ending = ending_with(raised.__name__) if raised else self.ending
        if self.caller == posix.getpid():  # and not a process that the call has forked
            protocol.tell(self.folder, CallEnded(self.caller, CallSummary(ending, tables), self.failure))
        self.calls.one_at_a_time.release()

    def _wait_for_the_sweep(self) -> None:
        with ExitStack() as at_the_end:
            channel = protocol.connect(self.folder)
            at_the_end.callback(channel.close)
            # If the fork raises, its child holds the channel too, and both ends would wait for ever.
            at_the_end.callback(channel.shutdown, _socket.SHUT_RDWR)
            at_the_end.callback(setitimer, ITIMER_REAL, *setitimer(ITIMER_REAL, 0))  # a test's time limit
            test, label, images = _test(), _label(self.paused), self.recorder.images()
            threads, ignore = len(sys._current_frames()) - 1, libraries.own_tables()
            paused = self.paused._replace(random_state=getstate())
            if not (child := fork()):
                fork_server.serve_forks(channel, paused, self.folder)
            try:
                protocol.send(channel, CallBegins(self.caller, child, test, label, images, threads, ignore))
                posix.waitpid(child, 0)
            except BaseException:  # such as Ctrl-C
                with suppress(OSError):
                    if not posix.waitpid(child, posix.WNOHANG)[0]:
                        posix.kill(child, SIGKILL)
                        posix.waitpid(child, 0)
                raise


def _label(paused: PausedCall) -> str:
    try:
        return paused.entrance.label(*paused.args, **paused.kwargs)
    except Exception:  # bad arguments are for the real call to report
        return paused.entrance.name


def _test() -> RunningTest:
    """The running test. No variable may hold this frame: that cycle would keep the test's objects alive."""
    main = threading.main_thread().ident or 0  # the call may be on another thread than its test
    return (
        libraries.running_test(stacks.outwards(sys._getframe()))
        or libraries.running_test(stacks.outwards(sys._current_frames().get(main)))
        or RunningTest(writers.line_of_a_script(stacks.outwards(sys._getframe())))
    )
