"""Notice when a trial hands work to a thread or an event loop of the tests', which the fork has left behind.

The call may then wait for ever. Or it replies, and the work that could have been torn off is never done.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from effectgate.worker import stacks


def install(give_up: Callable[[], object]) -> None:
    """What is not imported yet has nothing running."""
    _check_conditions(give_up)
    if executors := sys.modules.get("concurrent.futures.thread"):
        _check_executors(executors.ThreadPoolExecutor, give_up)
    if events := sys.modules.get("asyncio.base_events"):
        _check_loops(events.BaseEventLoop, give_up)


def _check_conditions(give_up: Callable[[], object]) -> None:
    """A Queue, an Event and a Semaphore all wake a thread through a Condition."""
    condition: Any = threading.Condition
    wait, notify = condition.wait, condition.notify
    waiting = Counter[int]()  # threads of this process, by condition

    def counted_wait(self: Any, timeout: float | None = None) -> Any:
        waiting[id(self)] += 1
        try:
            return wait(self, timeout)
        finally:
            waiting[id(self)] -= 1

    def checked_notify(self: Any, n: int = 1) -> None:
        if len(self._waiters) > waiting[id(self)] and not _is_logging():
            give_up()
        notify(self, n)

    condition.wait, condition.notify = counted_wait, checked_notify


def _is_logging() -> bool:
    return any(stacks.module_of(frame) == "logging" for frame in stacks.outwards(sys._getframe()))


def _check_executors(executor: Any, give_up: Callable[[], object]) -> None:
    submit = executor.submit

    def checked_submit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._shutdown and not all(thread.is_alive() for thread in self._threads):
            give_up()
        return submit(self, *args, **kwargs)

    executor.submit = checked_submit


def _check_loops(loop: Any, give_up: Callable[[], object]) -> None:
    """One that was running at the fork still says so."""
    run_forever, call_soon = loop.run_forever, loop._call_soon
    started_here: set[int] = set()

    def noted_run(self: Any) -> None:
        started_here.add(id(self))
        run_forever(self)

    def checked_call_soon(self: Any, *args: Any) -> Any:
        if self.is_running() and id(self) not in started_here:
            give_up()
        return call_soon(self, *args)

    loop.run_forever, loop._call_soon = noted_run, checked_call_soon
