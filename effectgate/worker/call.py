"""Call the user's functions in one process, and await what they return."""

import contextvars
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from effectgate.model.case import Json
from effectgate.worker.patch.functions import AnyFunction
from effectgate.worker.places import Places
from effectgate.worker.replies import Received, receive
from effectgate.worker.sql.log import Log
from effectgate.worker.sql.recorder import Recorder


class Background:
    """Waits for the daemon threads and tasks that outlive a reply, and records their statements."""

    def __init__(self, recorder: Recorder, seconds: float = 0, timers_only: bool = False) -> None:
        self.recorder, self.seconds, self.timers_only = recorder, seconds, timers_only
        self.earlier = threading.enumerate()
        self.names: list[str] = []
        self.log = Log()

    async def wait_for_tasks(self) -> None:
        asyncio = sys.modules["asyncio"]
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        self.names += sorted(getattr(t.get_coro(), "__qualname__", "a task") for t in tasks if self.seconds)
        if self.seconds and tasks and not self.timers_only:
            began = time.monotonic()
            with self.recorder.recording_into(self.log):
                await asyncio.wait(tasks, timeout=self.seconds)
            self.seconds = max(self.seconds - (time.monotonic() - began), 0.01)

    def end_threads(self) -> None:
        """As at interpreter exit: executors shut down, and other non-daemon threads are joined."""
        if threading.active_count() == 1:
            return
        gc.collect()  # an object that was dropped may stop its thread when it is collected
        vars(threading)["_shutdown"]()
        if self.seconds:
            # A thread that C code started is listed too, and can't be joined.
            daemons = [t for t in threading.enumerate() if t.daemon and type(t).__name__ != "_DummyThread"]
            timers = [t for t in daemons if isinstance(t, threading.Timer) and t not in self.earlier]
            awaited = timers if self.timers_only else daemons
            self.names += [thread.name for thread in daemons]
            deadline = time.monotonic() + self.seconds
            with self.recorder.recording_into(self.log):
                while (alive := [t for t in awaited if t.is_alive()]) and time.monotonic() < deadline:
                    for timer in timers:  # waking it without setting its event ends its wait, so it fires
                        with (condition := vars(timer.finished)["_cond"]):
                            condition.notify_all()
                    alive[0].join(0.05)


class Caller:
    """asyncio is imported late, since it would double the start of every worker that has no use for it."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self.loop: Any = None  # if "before" has needed one
        self.prepared: list[object] = []  # kept alive, as a server would keep it

    def prepare(self, before: Callable[[str], Any], path: str) -> Any:
        """What `before` returns or, as in a pytest fixture, what it yields."""
        with _threads_as_daemons():
            result = made = before(path)
            if type(made).__module__ == "contextlib":  # a generator under @contextmanager, say
                result = made.__enter__() if hasattr(made, "__enter__") else made.__aenter__()
            if type(result) is GeneratorType:
                result = next(result)
            elif needs_a_loop(result):
                result = self._await_on_a_lasting_loop(result)
        self.prepared += [made, result]
        return result

    def call(self, function: AnyFunction, first: list[Any], named: Json, background: Background) -> Received:
        self.places.enter(function)
        reply = function(*first, **named)
        if not needs_a_loop(reply):
            return receive(reply)
        import asyncio

        async def awaited() -> Any:
            earlier = asyncio.all_tasks()
            self.places.coroutine = reply
            try:
                return [item async for item in reply] if type(reply) is AsyncGeneratorType else await reply
            finally:
                self.places.coroutine = None
                await background.wait_for_tasks()
                left = [task for task in asyncio.all_tasks() - earlier if task.cancel()]
                await asyncio.gather(*left, return_exceptions=True)

        run = self.loop.run_until_complete if self.loop else asyncio.run
        return receive(run(awaited()))

    def _await_on_a_lasting_loop(self, made: Any) -> Any:
        import asyncio

        async def awaited() -> tuple[Any, contextvars.Context]:
            result = await (anext(made) if type(made) is AsyncGeneratorType else made)
            return result, contextvars.copy_context()

        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        result, context = self.loop.run_until_complete(awaited())
        for variable, value in context.items():  # or the call, in another task, would not see them
            variable.set(value)
        return result


def needs_a_loop(value: object) -> bool:
    return hasattr(type(value), "__await__") or type(value) is AsyncGeneratorType


@contextmanager
def _threads_as_daemons() -> Iterator[None]:
    """Make the threads that "before" starts daemons. They may never end, so the call must not join them."""
    original = threading.Thread.start

    def start(thread: threading.Thread) -> None:
        thread.daemon = True
        original(thread)

    threading.Thread.start = start  # type: ignore[assignment, method-assign]
    try:
        yield
    finally:
        threading.Thread.start = original  # type: ignore[method-assign]
