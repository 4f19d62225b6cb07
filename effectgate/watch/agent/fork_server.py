"""The fork server is a copy of the tests' process, made as a call begins. It forks that call's workers.

It is parked until it is woken, which may be after the real call: one that writes nothing needs no trial.
"""

import _socket
import gc
import os
import posix
import resource
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedReader, BufferedWriter, FileIO
from signal import ITIMER_REAL, setitimer
from typing import Any, NoReturn

from effectgate.model.errors import own_fault_in_one_line
from effectgate.snapshot import files
from effectgate.watch import protocol
from effectgate.watch.agent import descriptors, redirect
from effectgate.watch.agent.forked_worker import ForkedWorker, PausedCall
from effectgate.worker import main, stacks
from effectgate.worker.faults import trunk
from effectgate.worker.guards.audit import FILE_EVENTS, STARTS, WRITE_FLAGS
from effectgate.worker.patch.no_warnings import fork

DONE, WAKE = b"+", b"!"  # on the line to the tests' process. Any other order is the path of a database.
FORK_WAIT = 10  # seconds; one of the tests' fork hooks may hang

_parked: tuple[int, _socket.socket] | None = None  # the server, and the line to it
_lock = threading.RLock()


def serve_forks(line: _socket.socket, paused: PausedCall, folder: str, start: str) -> NoReturn:
    """Once woken, fork a worker for each set of pipes that arrives, until the main process hangs up."""
    workers, channel, caller = [], line, posix.getppid()
    try:
        gc.freeze()  # first, since collecting the tests' garbage may delete real files
        posix.setsid()  # Ctrl-C is for the tests
        shared = [number for number in trunk.descriptors() if number != line.fileno()]
        descriptors.replace(shared, folder)
        line.settimeout(None)  # whatever default the tests have set
        line.send(DONE)
        while (order := line.recv(2**13)) != WAKE:
            line.send(DONE if _is_saved(order.decode(errors="surrogateescape"), start) else b"-")
        line.close()
        protocol.send(channel := protocol.connect(folder), protocol.Woken(caller, posix.getpid()))
        descriptors.protect_shared_memory()
        _undo_the_runners_hooks()
        redirect.can_move()  # once, for every trial
        stacks.floor = sys._getframe()
        while pipes := socket.recv_fds(channel, 1, 4)[1]:  # type: ignore[arg-type]
            if not (worker := fork()):
                channel.close()
                _become_a_worker(pipes, paused, [number for number in shared if number > 2])
            workers.append(worker)
            for pipe in pipes:
                posix.close(pipe)
            channel.sendall(b"%d" % worker)
    except Exception as error:
        channel.sendall(own_fault_in_one_line(error).encode(errors="replace"), _socket.MSG_NOSIGNAL)
        channel.recv(1)  # or whoever asks next would find the channel closed, and not read why
    finally:
        for worker in workers:
            with suppress(OSError):
                posix.kill(worker, signal.SIGKILL)
                posix.waitpid(worker, 0)
        posix._exit(0)


def _is_saved(path: str, start: str) -> bool:
    """Copy it here. If the tests' own process closed that file, it would drop its locks."""
    real, target = os.path.realpath(path), f"{start}/{protocol.private_name(protocol.DatabaseName(path))}"
    with suppress(OSError):
        return files.exists(path) and (files.exists(target) or files.copy_database(real, target))
    return False


def _undo_the_runners_hooks() -> None:
    sys.settrace(None)  # coverage.py's, or a debugger's
    threading.settrace(None)
    vars(os).update(_exit=posix._exit, fork=posix.fork)  # coverage.py can make these save its data
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _become_a_worker(pipes: Sequence[int], paused: PausedCall, shared: Sequence[int]) -> NoReturn:
    try:
        posix.setsid()
        for number, pipe in enumerate(pipes[:3]):
            posix.dup2(pipe, number)
            posix.close(pipe)
        line = next(iter(pipes[3:]), None)
        # Avoid `open` and `os`. If a mock of them breaks the worker, it must still be able to say so.
        orders, messages = BufferedReader(FileIO(posix.dup(0))), BufferedWriter(FileIO(posix.dup(1), "w"))
        main.serve(messages, lambda: ForkedWorker(paused, shared, orders, messages, line))
    finally:
        posix._exit(2)


def park(paused: PausedCall, folder: str, start: str) -> None:
    """Fork the server, and wait until it has noted the position in each open file."""
    global _parked
    line, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    if not (server := fork()):
        serve_forks(theirs, paused, folder, start)
    theirs.close()
    _parked = server, line
    line.settimeout(FORK_WAIT)
    if (answer := line.recv(2**12)) != DONE:
        raise OSError(answer.decode() or "the fork ended at once")
    line.settimeout(None)


def save(source: protocol.DatabaseName | None) -> None:
    """Have a database copied before the real call can change it."""
    with _lock:
        if _parked and source and not source.in_memory:
            with suppress(OSError):
                _parked[1].send(source.name.encode(errors="surrogateescape"), _socket.MSG_NOSIGNAL)
                if _parked[1].recv(1) == DONE:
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
                if wakes and line.send(WAKE, _socket.MSG_NOSIGNAL):
                    posix.waitpid(server, 0)
        finally:  # also after Ctrl-C
            with suppress(OSError):
                if not posix.waitpid(server, posix.WNOHANG)[0]:
                    posix.kill(server, signal.SIGKILL)
                    posix.waitpid(server, 0)
            line.close()
            setitimer(ITIMER_REAL, *alarm)
