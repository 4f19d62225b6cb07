"""Cut a forked process off from the files, sockets and memory that it shares with the tests.

No audit event tells of a write to something that is open already.
"""

import _socket
import fcntl
import posix
import select
import stat
from collections.abc import Collection
from contextlib import suppress

from effectgate.snapshot.files import HEADER, SQLITES_OWN
from effectgate.worker.output import null

MAX_COPIED_BYTES = 2**24
PROT_READ = 1

_far_ends: list[_socket.socket] = []  # the other ends of our sockets, which never answer


def replace(numbers: Collection[int], folder: str) -> None:
    """Replace open descriptors with harmless ones. Each trial does so, to have its own file positions."""
    for number in numbers:
        if not stat.S_ISDIR(posix.fstat(number).st_mode):
            new = _stand_in(number, folder)
            posix.dup2(new, number)
            posix.close(new)


def _stand_in(number: int, folder: str) -> int:
    about, link = posix.fstat(number), f"/proc/self/fd/{number}"
    flags = fcntl.fcntl(number, fcntl.F_GETFL)
    if stat.S_ISSOCK(about.st_mode):
        near, far = _socket.socketpair()
        far.shutdown(_socket.SHUT_WR)
        _far_ends.append(far)
        return near.detach()
    if (stat.S_ISREG(about.st_mode) or posix.readlink(link) == "/dev/urandom") and not flags & posix.O_WRONLY:
        with suppress(PermissionError):  # its permissions have changed since it was opened
            if flags & posix.O_RDWR and about.st_size <= MAX_COPIED_BYTES and not _is_sqlites(number, link):
                path = f"{folder}/copy-{posix.getpid()}"
                new = posix.open(path, posix.O_RDWR | posix.O_CREAT | posix.O_EXCL, 0o600)
                posix.unlink(path)
                posix.write(new, posix.pread(number, about.st_size, 0))
                fcntl.fcntl(new, fcntl.F_SETFL, flags & posix.O_APPEND)
            else:
                new = posix.open(link, posix.O_RDONLY)
            posix.lseek(new, posix.lseek(number, 0, 1), 0)
            return new
    return posix.dup(null())


def was_a_socket_used() -> bool:
    """Whether the call has sent anything through a socket that was open before it."""
    poll = select.poll()
    for far in _far_ends:
        poll.register(far, select.POLLIN)
    return bool(poll.poll(0))


def _is_sqlites(number: int, link: str) -> bool:
    """SQLite's files are never copied. If it could lock a copy, it might delete the real journal."""
    return posix.readlink(link).endswith(SQLITES_OWN[1:]) or posix.pread(number, len(HEADER), 0) == HEADER


def protect_shared_memory() -> None:
    """Make it read-only. A trial that writes to it then dies, and the call is inconclusive."""
    descriptor = posix.open("/proc/self/maps", posix.O_RDONLY)
    lines = b"".join(iter(lambda: posix.read(descriptor, 2**16), b"")).splitlines()
    posix.close(descriptor)
    for span in (line.split()[0] for line in lines if line.split()[1] == b"rw-s"):
        import ctypes  # here, since a Python may lack it

        start, end = (int(address, 16) for address in span.split(b"-"))
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), PROT_READ):
            raise OSError("shared memory could not be made read-only")
