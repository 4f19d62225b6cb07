"""Keep the fork server waiting while the real call runs, since a call that writes nothing needs no trial."""

import _socket
import posix
import threading
from contextlib import suppress
from signal import ITIMER_REAL, SIGKILL, setitimer
from typing import Any

from effectgate.watch.agent import fork_server, forked_worker
from effectgate.watch.protocol import DatabaseName
from effectgate.worker.guards.audit import FILE_EVENTS, STARTS, WRITE_FLAGS
from effectgate.worker.patch.no_warnings import fork

FORK_WAIT = 10  # seconds; one of the tests' fork hooks may hang

_parked: tuple[int, _socket.socket] | None = None  # the server, and the line to it
_lock = threading.RLock()


def park(paused: forked_worker.PausedCall, folder: str, start: str) -> None:
    """Fork the server, and wait until it has noted the position in each open file."""
    global _parked
    line, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    if not (server := fork()):
        fork_server.serve_forks(theirs, paused, folder, start)
    theirs.close()
    _parked = server, line
    line.settimeout(FORK_WAIT)
    if (answer := line.recv(2**12)) != fork_server.DONE:
        raise OSError(answer.decode() or "the fork ended at once")
    line.settimeout(None)


def save(source: DatabaseName | None) -> None:
    """Have a database copied before the real call can change it."""
    with _lock:
        if _parked and source and not source.in_memory:
            with suppress(OSError):
                _parked[1].send(source.name.encode(errors="surrogateescape"), _socket.MSG_NOSIGNAL)
                if _parked[1].recv(1) == fork_server.DONE:
                    return
            end(wakes=True)  # the file is missing, say, and the trials must find it missing too


def notice(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. Trials must find the files as they were, so they run before the call changes one."""
    changes = event in FILE_EVENTS or event in STARTS or (event == "open" and arguments[2] & WRITE_FLAGS)
    if _parked and changes and not any(type(path) is str and "__pycache__" in path for path in arguments):
        end(wakes=True)


def end(wakes: bool) -> None:
    """Wake the server and wait for its trials, or else do without. Either way, its process is then gone."""
    global _parked
    with _lock:
        if not _parked:
            return
        (server, line), _parked, alarm = _parked, None, setitimer(ITIMER_REAL, 0)  # a test's time limit
        try:
            with suppress(OSError):
                if wakes and line.send(fork_server.WAKE, _socket.MSG_NOSIGNAL):
                    posix.waitpid(server, 0)
        finally:  # also after Ctrl-C
            with suppress(OSError):
                if not posix.waitpid(server, posix.WNOHANG)[0]:
                    posix.kill(server, SIGKILL)
                    posix.waitpid(server, 0)
            line.close()
            setitimer(ITIMER_REAL, *alarm)
