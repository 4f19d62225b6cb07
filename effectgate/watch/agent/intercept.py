"""In the tests' own process: fork at each call, have it swept if it may write, and make it for real."""

import functools
import math
import posix
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from random import getstate
from types import FunctionType, ModuleType
from typing import Any

from effectgate.model.errors import own_fault_in_one_line
from effectgate.model.outcome import CallSummary
from effectgate.watch import protocol
from effectgate.watch.agent import fork_server, forked_worker, threads, writers
from effectgate.watch.agent.frameworks import libraries, routes
from effectgate.watch.agent.frameworks.entrances import ENTRANCES, Entrance, for_function
from effectgate.watch.agent.real_connections import RealRecorder
from effectgate.worker.faults import sleeps
from effectgate.worker.guards import audit, c_openers
from effectgate.worker.patch.functions import AnyFunction, is_a_generator, is_async, replace, replace_in

# A call is made before its trials only if this many like it have written nothing, and none has written. A
# sweep after the call would fail a test which checks that a stored time is recent.
QUIET_CALLS = 3


def install(folder: str, functions: Sequence[str]) -> None:
    """Call it before any connection is opened."""
    recorder = RealRecorder()
    recorder.install()
    c_openers.install(recorder)
    recorder.guard.allow = ("files", "network", "subprocess")  # until a trial has a guard of its own
    sleeps.install()
    libraries.install(recorder.other_drivers)
    routes.install()
    threads.install()
    calls = Calls(folder, recorder, [function.partition(":")[0] for function in functions])
    recorder.on_other_write, recorder.on_background_write = calls.note_the_writer, calls.note_unswept
    recorder.on_open = fork_server.save
    audit.listen(fork_server.notice)
    for entrance in (*ENTRANCES, *map(for_function, functions)):
        replace_in(entrance.module, functools.partial(calls.hook, entrance))


class Calls:
    def __init__(self, folder: str, recorder: RealRecorder, own_modules: Sequence[str]) -> None:
        self.folder, self.recorder, self.own_modules = folder, recorder, own_modules
        self.one_at_a_time = threading.Lock()  # only the outermost call counts, even across threads
        self.told: set[object] = set()
        self.quiet: dict[str, float] = {}  # by label: the calls that wrote nothing, if none has written

    def note_the_writer(self) -> None:
        # A call's own task may outlast it here, as under Starlette's client. A trial waits for that task.
        if not threads.works_for.get() and (name := writers.called_by_the_test()) and name not in self.told:
            self.told.add(name)
            protocol.tell(self.folder, protocol.Writer(name))

    def note_unswept(self, label: str, tables: frozenset[str] | None) -> None:
        if (label, tables) not in self.told:
            self.told.add((label, tables))
            protocol.tell(self.folder, protocol.Unswept(_test(), label, tables))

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
        if entrance not in ENTRANCES:
            protocol.tell(self.folder, protocol.Hooked(f"{entrance.module}:{entrance.name}", problem))
        return {}

    def _stand_in(self, entrance: Entrance, function: AnyFunction) -> AnyFunction:
        def real_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> RealCall:
            return RealCall(self, forked_worker.PausedCall(self.recorder, entrance, function, args, kwargs))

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

    def __init__(self, calls: Calls, paused: forked_worker.PausedCall) -> None:
        self.calls, self.folder, self.recorder, self.paused = calls, calls.folder, calls.recorder, paused
        self.caller, self.ending, self.failure = posix.getpid(), "", ""
        self.is_complete = False  # its reply needs no more of the application's code

    def __enter__(self) -> "RealCall":
        entrance, arguments = self.paused.entrance, self.paused.arguments
        counts = not threads.is_part_of_the_call() and entrance.counts(arguments)
        self.is_outermost = counts and self.calls.one_at_a_time.acquire(blocking=False)
        self.overlaps, self.writes_before = counts and not self.is_outermost, self.recorder.writes
        self.paused = self.paused._replace(label=entrance.label_of(arguments) if counts else "")
        if self.is_outermost:
            threads.begin_a_call()
            routes.reached.clear()
            self.recorder.tables, self.recorder.has_other_writes = set(), False
            self.recorder.calling_function = "" if entrance in ENTRANCES else writers.called_by_the_test()
            try:
                self._park()
            except BaseException as error:
                fork_server.end(wakes=False)
                if not isinstance(error, Exception):
                    self.__exit__(type(error))
                    raise
                self.failure = own_fault_in_one_line(error)  # the real call is made all the same
        return self

    def replied(self, reply: Any) -> Any:
        with suppress(Exception):  # a mock may have made it anything
            self.ending = self.paused.entrance.status(reply)
            self.is_complete = not self.paused.entrance.is_lazy(reply) and not is_async(self.paused.function)
        return reply

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if self.overlaps and self.recorder.writes != self.writes_before:
            self.calls.note_unswept(self.paused.endpoint, None)
        if not self.is_outermost:
            return
        tables, self.recorder.tables = frozenset(self.recorder.tables or ()), None
        if (drivers := self.recorder.other_drivers).driver:
            tables |= {drivers.driver}  # we can't see which tables it wrote to
        exception = raised.__name__ if raised else ""
        summary = CallSummary(self.ending, tables, self.paused.endpoint, exception, drivers.server_driver)
        threads.end_the_call()
        label, may_write = self.paused.label, self._may_write(summary)
        self.calls.quiet[label] = -math.inf if may_write else self.calls.quiet.get(label, 0) + 1
        try:
            fork_server.end(wakes=may_write and raised is not KeyboardInterrupt)
        finally:
            if self.caller == posix.getpid():  # and not a process that the call has forked
                protocol.tell(self.folder, protocol.CallEnded(self.caller, summary, self.failure))
            self.calls.one_at_a_time.release()

    def _park(self) -> None:
        recorder, start = self.recorder, f"{self.folder}/start-{self.caller}-{threads.calls_begun}"
        paused = self.paused._replace(own_modules=self.calls.own_modules, random_state=getstate())
        call = _test(), paused.label, bool(paused.entrance.request), recorder.calling_function
        self.ignore, other_threads = libraries.own_tables(), len(sys._current_frames()) - 1
        protocol.tell(self.folder, protocol.CallBegins(self.caller, *call, start, self.ignore, other_threads))
        self.before = threads.children, libraries.commit_hooks()
        posix.mkdir(start)
        unsaved = [tracer.source for tracer in list(recorder.real_tracers.values()) if tracer.save_to(start)]
        fork_server.park(paused, self.folder, start)
        for source in unsaved:
            fork_server.save(source)
        if self.calls.quiet.get(paused.label, 0) < QUIET_CALLS:
            fork_server.end(wakes=True)

    def _may_write(self, real: CallSummary) -> bool:
        """Whether a trial may write. It goes further than the real call: to a reply's end, and into hooks."""
        with suppress(Exception):  # a mock may have broken anything
            has_put_off = not self.is_complete or self.before != (threads.children, libraries.commit_hooks())
            has_written = real.tables.difference(self.ignore) or self.recorder.has_other_writes
            return bool(has_put_off or has_written or real.server_driver)
        return True


def _test() -> protocol.RunningTest:
    """The running test. No variable may hold this frame: that cycle would keep the test's objects alive."""
    main = threading.main_thread().ident or 0  # the call may be on another thread than its test
    test = libraries.running_test(sys._getframe()) or libraries.running_test(sys._current_frames().get(main))
    return test or protocol.RunningTest(writers.line_of_a_script())
