"""The fork server is a copy of the tests' process, made as a call begins. It forks that call's workers."""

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
from typing import NoReturn

from effectgate.model.errors import own_fault_in_one_line
from effectgate.snapshot import files
from effectgate.watch import protocol
from effectgate.watch.agent import descriptors, redirect
from effectgate.watch.agent.forked_worker import ForkedWorker, PausedCall
from effectgate.worker import main, stacks
from effectgate.worker.faults import trunk
from effectgate.worker.patch.no_warnings import fork

DONE, WAKE = b"+", b"!"  # on the line to the tests' process. Any other order is the path of a database.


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
