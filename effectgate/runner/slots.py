"""A slot is a folder in which trials run one after another, with its workers. A pool has several slots."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from effectgate.model.errors import CannotRun
from effectgate.model.outcome import Ending
from effectgate.model.program import Program
from effectgate.runner import cleanup
from effectgate.runner.worker_handle import Launch, WorkerHandle
from effectgate.runner.workspace import Workspace
from effectgate.snapshot import files
from effectgate.worker.protocol import Import, Order, Waiting, WorkerSettings

Item = TypeVar("Item")
Done = TypeVar("Done")
Until = Callable[[Done], bool]


class Stopped(Exception):
    """Another thread has ended the run."""


class Slot:
    """A slot's path never changes, since Django keeps the path that it saw at import."""

    def __init__(self, index: int, scratch: str, program: Program, workspace: Workspace, launch: Launch):
        self.index, self.program, self.workspace, self.launch = index, program, workspace, launch
        self.import_timeout = max(6 * workspace.timeout, 5)
        home = os.path.join(scratch, str(index))
        self.folder, self.temporary = os.path.join(home, "trial"), os.path.join(home, "temporary")
        self.own_start, self.second_start = os.path.join(home, "start"), os.path.join(home, "second-start")
        self.aside = os.path.join(home, "aside")  # for copies of the first two, in the middle of a call
        self.workers: dict[int, WorkerHandle] = {}  # by caller: a race has two
        self.imports_temporaries: set[str] = set()
        self.is_stopped = False
        # Forking is unsafe on macOS, absent on Windows, and some C libraries do not survive it.
        self.may_fork = sys.platform == "linux" and not os.environ.get("EFFECTGATE_NO_FORK")

    def worker(self, caller: int = 0) -> WorkerHandle:
        if caller not in self.workers or self.workers[caller].closed.is_set():
            for folder in (self.folder, self.temporary):
                os.makedirs(folder, exist_ok=True)
            settings = WorkerSettings(self.program, self.folder, self.temporary, self.may_fork)
            self.workers[caller] = WorkerHandle(settings, self.workspace, self.launch)
        if self.is_stopped:
            raise Stopped
        return self.workers[caller]

    def get_ready(self, what: str, order: Order, caller: int = 0) -> Waiting:
        """Give an order that is no part of a call. If it does not finish, nothing can be run."""
        worker = self.worker(caller)
        answer = worker.ask(order, self.import_timeout)
        if isinstance(answer, Waiting):
            return answer
        if answer.ended is Ending.RETURNED:
            return Waiting()
        how = f"ended its process with status {answer.exit_status}; let it return"
        if answer.ended is Ending.TIMED_OUT:
            how = f"did not finish in {answer.timeout:g} s; if it is slow, raise --timeout"
        raise CannotRun(f"{self.program.function.label}: {what} {how}", printed=worker.printed.take())

    def run_import(self, source: str, caller: int = 0) -> Waiting:
        """Have the worker import the user's code, so that its forks need not."""
        worker = self.worker(caller)
        cleanup.refill(self.folder, source)
        answer = self.get_ready("the import", Import(), caller)
        worker.imported = True
        self.imports_temporaries.update(os.listdir(self.temporary))
        return answer

    def save(self, target: str) -> None:
        cleanup.refill(target, self.folder)
        files.recover(target)

    def stop(self) -> None:
        """From any thread: end what is running here, and start nothing more."""
        self.is_stopped = True
        for worker in list(self.workers.values()):
            worker.kill()

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()


class Pool:
    def __init__(self, slots: Sequence[Slot], jobs: int) -> None:
        self.slots, self.jobs = slots, jobs

    def close(self) -> None:
        for slot in self.slots:
            slot.close()

    def map(
        self, work: Callable[[Slot, Item], Done], items: Sequence[Item], until: Until[Done] = lambda _: False
    ) -> list[Done]:
        """Results in the items' order, ending with the first for which `until` holds."""
        done: dict[int, Done] = {}
        last, slots = len(items), self.slots[: min(self.jobs, len(items))]
        later, taking = iter(range(len(slots), last)), threading.Lock()
        errors: list[BaseException] = []

        def serve(slot: Slot) -> None:
            nonlocal last
            index = slot.index
            try:
                while index < last:
                    done[index] = work(slot, items[index])
                    with taking:
                        if until(done[index]):
                            last = min(last, index + 1)
                        index = next(later, last)
            except BaseException as error:
                errors.insert(0 if isinstance(error, KeyboardInterrupt) else len(errors), error)
                self._stop()

        # This thread serves a slot too. On Windows, Ctrl-C can't interrupt a wait for an executor.
        threads = [threading.Thread(target=serve, args=(slot,)) for slot in slots[1:]]
        try:
            for thread in threads:
                thread.start()
            serve(self.slots[0])
            for thread in threads:
                thread.join()
        except BaseException:  # Ctrl-C
            self._stop()
            for thread in set(threads).intersection(threading.enumerate()):
                thread.join()
            raise
        if errors:
            raise errors[0]
        return [done[index] for index in range(last)]

    def _stop(self) -> None:
        for slot in self.slots:
            slot.stop()
