"""What a call leaves running when it replies. A process that lived on would let that finish."""

import gc
import sys
import threading
import time

from effectgate.worker.log import Log
from effectgate.worker.probe import Probe


class Background:
    """Given time to wait, it notes the daemon threads and the tasks, and the statements that they run."""

    def __init__(self, probe: Probe, seconds: float = 0) -> None:
        self.probe, self.seconds = probe, seconds
        self.names: list[str] = []
        self.log = Log()

    async def wait_for_tasks(self) -> None:
        asyncio = sys.modules["asyncio"]
        if self.seconds and (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            self.names += sorted(getattr(task.get_coro(), "__qualname__", "a task") for task in tasks)
            began = time.monotonic()
            with self.probe.recording_into(self.log):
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
            self.names += [thread.name for thread in daemons]
            deadline = time.monotonic() + self.seconds
            with self.probe.recording_into(self.log):
                for thread in daemons:
                    thread.join(max(deadline - time.monotonic(), 0))
