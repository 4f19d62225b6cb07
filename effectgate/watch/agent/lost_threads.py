"""Notice when a trial hands work to one of the tests' threads or event loops. A fork has none of them.

The call might wait for ever. Or it might reply without doing that work, and so pass by mistake.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from effectgate.worker import stacks
from effectgate.worker.patch.imports import wrap_in


def install(give_up: Callable[[], object]) -> None:
    waiting = Counter[int]()  # threads of this process, by the condition that they wait for
    started_here: set[int] = set()  # a loop that was running at the fork still says that it is

    def wait(original: Any, condition: Any, timeout: float | None = None) -> Any:
        waiting[id(condition)] += 1
        try:
            return original(condition, timeout)
        finally:
            waiting[id(condition)] -= 1

    def notify(original: Any, condition: Any, n: int = 1) -> None:
        if len(condition._waiters) > waiting[id(condition)] and not _is_logging():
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


def _is_logging() -> bool:
    return any(stacks.module_of(frame) == "logging" for frame in stacks.outwards(sys._getframe()))
