"""Answer the system calls that one worker's filter holds back. See worker/guards/kernel.py.

A violation is recorded here, in the main process, so code that swallows the error can't hide it.
"""

import errno
import fcntl
import os
import select
import signal
import socket
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress

from effectgate.model.errors import own_fault
from effectgate.runner.held_calls import MAX_PATH, HeldCall, can_read, read_arguments
from effectgate.runner.permits import Answer, Permits, Substitute, Violation
from effectgate.worker.guards.system_calls import MACHINE

# From linux/seccomp.h: the requests to a listener, their flags, and the layout of a question.
RECEIVE, SEND, ADD_DESCRIPTOR, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
GO_ON = REPLACE = WAKE_ON_THE_SAME_CORE = 1
QUESTION = struct.Struct("QIIiIQ6Q")


class Supervisor:
    def __init__(self, folder: str, temporary: str) -> None:
        self.line, self.workers_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.permits = Permits(folder, temporary)
        self.first_violation: Violation | None = None
        self.failure: Exception | None = None
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def take_on(self, worker: int) -> bool:
        """Say whether this worker can be supervised. Some systems forbid reading another's memory."""
        self.workers_end.close()
        self.permits.worker = worker
        return can_read(worker)

    def violation(self) -> Violation | None:
        if self.failure:
            raise own_fault(self.failure)
        self._note(self.permits.held_datagram())
        return self.first_violation

    def close(self) -> None:
        """Call it once the worker is gone."""
        self.workers_end.close()
        self.line.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.line.close()
        self._note(self.permits.held_datagram())
        self.permits.close()

    def _note(self, violation: Violation | None) -> None:
        if violation and not self.first_violation:
            self.first_violation = violation

    def _run(self) -> None:
        listeners: Sequence[int] = ()
        try:
            bytecode, listeners, _, _ = socket.recv_fds(self.line, MAX_PATH, 1)
            self.permits.bytecode = os.fsdecode(bytecode[:-1])
            for listener in listeners:  # none, if the worker has no filter
                self._serve(listener)
        except Exception as error:
            self.failure = error
        finally:
            for listener in listeners:
                os.close(listener)  # from now on, each call that the filter holds back fails

    def _serve(self, listener: int) -> None:
        with suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(listener, SET_FLAGS, WAKE_ON_THE_SAME_CORE)
        poll = select.poll()
        for source in (self.line, listener):
            poll.register(source, select.POLLIN)
        while events := dict(poll.poll()):
            if self.line.fileno() in events:  # first, since it announces a coming system call
                if not (path := self.line.recv(MAX_PATH)):
                    return
                self.permits.immutable.add(os.fsdecode(path))
            elif events[listener] & select.POLLIN:
                # Its caller may be killed or get a signal at any moment, and the question is then gone.
                with suppress(FileNotFoundError, ProcessLookupError, InterruptedError):
                    self._answer_one(listener)
            else:
                return

    def _answer_one(self, listener: int) -> None:
        assert MACHINE
        fcntl.ioctl(listener, RECEIVE, question := bytearray(QUESTION.size))
        key, caller, _, number, _, _, *arguments = QUESTION.unpack(question)
        held = HeldCall(MACHINE.calls[number], caller)
        answer: Answer
        try:
            held = read_arguments(held, arguments)
        except PermissionError:
            answer = Violation(f"make a system call that can't be read: {held.call.name}", held.call.guard)
        except OSError as error:  # a bad pointer or descriptor, for which the call itself would fail
            answer = -(error.errno or errno.EFAULT)
        else:
            answer = self.permits.answer(held)
        if isinstance(answer, Substitute):
            answer = _hand_over(listener, key, answer)
        elif isinstance(answer, Violation):
            self._note(answer)
            answer = -errno.EACCES
            os.kill(caller, signal.SIGRTMAX)  # the worker then says where it is, and ends
        value = answer or 0
        reply = struct.pack("QqiI", key, max(value, 0), min(value, 0), GO_ON * (answer is None))
        fcntl.ioctl(listener, SEND, reply)


def _hand_over(listener: int, key: int, substitute: Substitute) -> int:
    """Give the caller the descriptor. The result is that of its system call."""
    descriptor, replaced = substitute
    flags = 0 if replaced is None else REPLACE
    order = bytearray(struct.pack("QIIII", key, flags, descriptor, replaced or 0, os.O_CLOEXEC))
    try:
        number = fcntl.ioctl(listener, ADD_DESCRIPTOR, order)
    finally:
        os.close(descriptor)
    return number if replaced is None else 0
