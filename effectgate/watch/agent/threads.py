"""The tests' other threads and tasks, which a fork does not have: tell their work from the call's own."""

import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from itertools import takewhile
from threading import current_thread
from typing import Any, NamedTuple

from effectgate.watch.agent.writers import OF_THE_TESTS, name_of
from effectgate.worker import places, stacks
from effectgate.worker.patch.functions import wrap_in


class Ancestry(NamedTuple):
    """Where a thread or a task came from. Calls are numbered from 1."""

    started_by: int = 0  # the call that started it, or 0
    calls_missed: int = 0  # how many calls had ended before it started; they can't have given it work


calls_begun = _calls_ended = children = 0  # the last are the threads and tasks that were ever started
works_for = ContextVar("effectgate", default=0)  # frameworks carry this to the threads that serve a call
_ancestries: "weakref.WeakKeyDictionary[object, Ancestry]" = weakref.WeakKeyDictionary()
_driver_thread = threading.local()


def install() -> None:
    def start(original: Any, thread: threading.Thread) -> None:
        _ancestries[thread] = _ancestry_of_a_child()
        original(thread)

    wrap_in("threading", "Thread.start", start)
    stacks.note_each_task(_ancestries, _ancestry_of_a_child)
    stacks.tell_the_drivers_thread(_driver_thread, background_worker)


def _ancestry() -> Ancestry:
    return _ancestries.get(stacks.current_task() or current_thread(), Ancestry())


def _ancestry_of_a_child() -> Ancestry:
    global children
    children += 1
    if is_part_of_the_call():
        return Ancestry(calls_begun, _calls_ended)
    return _ancestry() if background_worker() else Ancestry(0, _calls_ended)


def begin_a_call() -> None:
    global calls_begun
    calls_begun += 1
    works_for.set(calls_begun)


def end_the_call() -> None:
    global _calls_ended
    _calls_ended += 1
    works_for.set(0)


def is_part_of_the_call() -> bool:
    return calls_begun > _calls_ended and calls_begun in (works_for.get(), _ancestry().started_by)


def background_worker() -> str | None:
    """The function that this thread or task runs, if it may be finishing a call's work on its own."""
    if hasattr(_driver_thread, "caller"):
        return _driver_thread.caller  # type: ignore[no-any-return]
    if is_part_of_the_call() or _ancestry().calls_missed == calls_begun:
        return None
    outermost = None
    # Stop at the event loop, since the frames below it are not the task's.
    for frame in takewhile(lambda f: f.f_code.co_name != stacks.EVENT_LOOP, stacks.outwards(sys._getframe())):
        package = stacks.module_of(frame).partition(".")[0]
        may_serve_the_call = package == "concurrent" and calls_begun > _calls_ended  # as a pool's thread
        if may_serve_the_call or OF_THE_TESTS.search(stacks.module_of(frame)):
            return None
        if package not in sys.stdlib_module_names:
            outermost = None if package in (*places.PLUMBING, "effectgate") else name_of(frame)
    return outermost


def notice_handovers(give_up: Callable[[], object]) -> None:
    """In a trial, a call that hands work to a lost thread might wait for ever, or reply with it undone."""
    waiting = Counter[int]()  # threads of this process, by the condition that they wait for
    started_here: set[int] = set()  # a loop that was running at the fork still says that it is

    def wait(original: Any, condition: Any, timeout: float | None = None) -> Any:
        waiting[id(condition)] += 1
        try:
            return original(condition, timeout)
        finally:
            waiting[id(condition)] -= 1

    def notify(original: Any, condition: Any, n: int = 1) -> None:
        if len(condition._waiters) > waiting[id(condition)] and not stacks.is_logging():
            give_up()
        original(condition, n)

    def submit(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not executor._shutdown and not all(thread.is_alive() for thread in executor._threads):
            give_up()
        return original(executor, *args, **kwargs)

    def run_forever(original: Any, loop: Any) -> None:
        started_here.add(id(loop))
        original(loop)

    def call_soon(original: Any, loop: Any, *args: Any) -> Any:
        if loop.is_running() and id(loop) not in started_here:
            give_up()
        return original(loop, *args)

    # A Queue, an Event and a Semaphore all wake a thread through a Condition.
    wrap_in("threading", "Condition.wait", wait)
    wrap_in("threading", "Condition.notify", notify)
    wrap_in("concurrent.futures.thread", "ThreadPoolExecutor.submit", submit)
    wrap_in("asyncio.base_events", "BaseEventLoop.run_forever", run_forever)
    wrap_in("asyncio.base_events", "BaseEventLoop._call_soon", call_soon)
