"""A trunk is a clean run that waits before a statement, and forks a branch there for each fault.

So what comes before that statement runs only once. runner/runner.py puts the files back after each branch.
"""

import os
import posix
import signal
import stat
from collections.abc import Callable
from contextlib import suppress

from effectgate.model.faults import Fault
from effectgate.snapshot.files import JOURNALS
from effectgate.worker import protocol
from effectgate.worker.faults.hooks import Hooks
from effectgate.worker.guards import audit, kernel
from effectgate.worker.patch.no_warnings import is_the_only_thread
from effectgate.worker.sql.recorder import Recorder

Ask = Callable[[protocol.Message], protocol.Answer]


class OpenFile:
    """A branch shares each open file with its trunk, and also the position in it."""

    def __init__(self, number: int, guard: audit.Guard) -> None:
        self.number, self.link, self.contents = number, f"/proc/self/fd/{number}", b""
        self.path, self.position = posix.readlink(self.link), posix.lseek(number, 0, os.SEEK_CUR)
        self.is_own, about = guard.is_inside(self.path), posix.fstat(number)
        if self.is_own:
            posix.close(posix.dup(number))  # this drops our locks, which would block a branch
            if not about.st_nlink or self.path.endswith("-shm"):  # the main process can't put these back
                with suppress(OSError):  # it is only written to
                    self.contents = posix.pread(number, about.st_size, 0)

    def restore(self) -> bool:
        """Say whether that could be done. SQLite would notice a new database file, but not a new journal."""
        if self.contents:
            with suppress(OSError):  # it is only read
                posix.ftruncate(self.number, posix.pwrite(self.number, self.contents, 0))
        elif self.is_own and self.path.endswith(JOURNALS):
            posix.dup2(new := posix.open(self.path, posix.O_RDWR), self.number)
            posix.close(new)
        posix.lseek(self.number, self.position, os.SEEK_SET)
        return bool(self.contents) or posix.readlink(self.link) == self.path


def descriptors() -> dict[int, int]:
    """Each open one, with the type of its file."""
    numbers = [int(n) for n in posix.listdir("/proc/self/fd") if posix.access(f"/proc/self/fd/{n}", 0)]
    return {number: stat.S_IFMT(posix.fstat(number).st_mode) for number in numbers}


class Trunk(Hooks):
    def __init__(self, stop: int, recorder: Recorder, ask: Ask, inject: Callable[[Fault], Hooks]) -> None:
        """Make it before "before" runs, since the pipes and sockets that are open by now count as ours."""
        self.stop, self.recorder, self.ask, self.inject = stop, recorder, ask, inject
        self.pid, self.earlier = posix.getpid(), descriptors()

    def moving_on(self) -> None:
        """Fork here, and not in a callback, where this thread would hold one of SQLite's mutexes."""
        if self.methods_running or (log := self.recorder.log).count + 1 < self.stop:
            return
        types = descriptors()
        files = [OpenFile(number, self.recorder.guard) for number in types if types[number] == stat.S_IFREG]
        can_fork = bool(kernel.libc) and is_the_only_thread() and not signal.getitimer(signal.ITIMER_REAL)[0]
        can_fork &= all(types[number] == stat.S_IFREG for number in types.keys() - self.earlier)
        order = self.ask(protocol.Waiting(log.count, can_fork, statements=log.hand_over()))
        while all(file.restore() for file in files):
            if isinstance(order, protocol.Go):
                self.stop = order.statements
                return
            # With C's own fork the code notices nothing: no fork hook runs, and `random` keeps its state.
            if not (child := kernel.libc.fork()):
                vars(os).update(getpid=lambda: self.pid, kill=self._kill)
                self.recorder.hooks = self.inject(order)
                return
            order = self.ask(protocol.Exited(posix.waitstatus_to_exitcode(posix.waitpid(child, 0)[1])))
        posix._exit(2)

    def _kill(self, pid: int, number: int) -> None:
        """A branch goes by its trunk's id, since some libraries reconnect when that changes."""
        return signal.raise_signal(number) if pid == self.pid else posix.kill(pid, number)
