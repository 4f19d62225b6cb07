"""A trunk is a clean run that waits before a statement, and forks a branch there for each fault.

So what comes before that statement runs only once. runner/trunk.py puts the files back after each branch.
"""

import os
import posix
import signal
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from effectgate.model.faults import Fault
from effectgate.worker import protocol, stacks
from effectgate.worker.faults.hooks import Hooks
from effectgate.worker.guards.kernel import libc
from effectgate.worker.patch.no_warnings import is_the_only_thread
from effectgate.worker.sql.recorder import Recorder

Ask = Callable[[protocol.Message], protocol.Answer]


class OpenFile(NamedTuple):
    """A branch shares each open file with its trunk, and also the position in it."""

    number: int
    path: str
    position: int
    contents: bytes | None  # unless the main process puts them back

    @classmethod
    def of(cls, number: int) -> "OpenFile":
        posix.close(posix.dup(number))  # this drops our locks, which would block a branch; SQLite won't know
        path, about, contents = posix.readlink(f"/proc/self/fd/{number}"), posix.fstat(number), None
        if not about.st_nlink or path.endswith("-shm"):
            with suppress(OSError):  # it is only written to
                contents = posix.pread(number, about.st_size, 0)
        return cls(number, path, posix.lseek(number, 0, os.SEEK_CUR), contents)

    def restore(self) -> bool:
        """Say whether that could be done. SQLite would notice a new database file, but not a new journal."""
        if self.contents is not None:
            with suppress(OSError):  # it is only read
                posix.ftruncate(self.number, len(self.contents))
                posix.pwrite(self.number, self.contents, 0)
        elif self.path.endswith(("-journal", "-wal")):
            posix.dup2(new := posix.open(self.path, posix.O_RDWR), self.number)
            posix.close(new)
        elif posix.readlink(f"/proc/self/fd/{self.number}") != self.path:
            return False
        return posix.lseek(self.number, self.position, os.SEEK_SET) >= 0


def _descriptors() -> dict[int, bool]:
    """Each open one, with whether it is a regular file."""
    found = {}
    for number in map(int, posix.listdir("/proc/self/fd")):
        with suppress(OSError):  # that of the listing itself
            found[number] = stat.S_ISREG(posix.fstat(number).st_mode)
    return found


class Trunk(Hooks):
    def __init__(self, stop: int, recorder: Recorder, ask: Ask, inject: Callable[[Fault], Hooks]) -> None:
        """Make it before "before" runs, since the pipes and sockets that are open by now count as ours."""
        self.stop, self.recorder, self.ask, self.inject = stop, recorder, ask, inject
        self.pid, self.earlier = posix.getpid(), _descriptors()

    def moving_on(self) -> None:
        """Fork here, and not in a callback, where this thread would hold one of SQLite's mutexes."""
        log = self.recorder.log
        if self.methods_running or log.count + 1 < self.stop:
            return
        descriptors = _descriptors()
        can_fork = bool(libc) and is_the_only_thread() and not stacks.current_task()
        can_fork &= not signal.getitimer(signal.ITIMER_REAL)[0]
        can_fork &= all(is_a_file or number in self.earlier for number, is_a_file in descriptors.items())
        files = [OpenFile.of(number) for number, is_a_file in descriptors.items() if is_a_file]
        order = self.ask(protocol.Waiting(log.count, can_fork, statements=log.hand_over()))
        while True:
            if not all(file.restore() for file in files):
                posix._exit(2)
            if isinstance(order, protocol.Go):
                self.stop = order.statements
                return
            # With C's own fork the code notices nothing: no fork hook runs, and `random` keeps its state.
            if not (child := libc.fork()):
                vars(os)["getpid"] = lambda: self.pid
                self.recorder.hooks = self.inject(order)
                return
            order = self.ask(protocol.Exited(posix.waitstatus_to_exitcode(posix.waitpid(child, 0)[1])))
