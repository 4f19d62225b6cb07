"""Start a worker process, talk to it within a time limit, and end it with all that it started."""

import math
import os
import pickle
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import IO, Any, NamedTuple

from effectgate.launch import command_for
from effectgate.model import errors, statement
from effectgate.model.outcome import Ending, Outcome, Remarks
from effectgate.runner.cleanup import kill
from effectgate.runner.workspace import Workspace
from effectgate.worker.guards.audit import remedy_for, stopped
from effectgate.worker.guards.system_calls import MACHINE
from effectgate.worker.output import NEW_CALL
from effectgate.worker.protocol import BEGINNING, DeniedAt, Exited, Message, Order, Waiting, WorkerSettings

if MACHINE:  # its imports exist only on Linux
    from effectgate.runner.supervisor import Supervisor

# coverage.py would write its data beside the user's code, and count lines that only a fault reaches.
STARTS_COVERAGE = ("COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG")
WATCH = "EFFECTGATE_WATCH"  # not passed on, since a watched test may call assert_atomic
MAX_BYTES = 2**20
END = b"\0effectgate: that is all\0"


class Fork(NamedTuple):  # under watch, a worker is a child of the fork server, which also waits for its end
    pid: int
    stdin: IO[bytes]
    stdout: IO[bytes]

    def wait(self) -> None:
        pass


# Starts a worker. It gets the descriptor for stderr, and the supervisor's socket if there is one.
Launch = Callable[[int, Sequence[int]], Popen[bytes] | Fork]


def new_interpreter(stderr: int, lines: Sequence[int]) -> Popen[bytes]:
    command = [*command_for("effectgate.worker.main"), *map(str, lines)]
    env = {name: value for name, value in os.environ.items() if name not in (*STARTS_COVERAGE, WATCH)}
    env["PYTHONHASHSEED"] = "0"
    pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": stderr, "pass_fds": lines}
    return Popen(command, env=env, start_new_session=True, **pipes)


class WorkerHandle:
    def __init__(self, settings: WorkerSettings, workspace: Workspace, launch: Launch) -> None:
        self.workspace, self.has_begun = workspace, False
        self.imported, self.timed_out, self.deadline = False, False, math.inf
        self.closed, self.ending = threading.Event(), threading.Lock()
        self.printed = WorkerOutput()
        self.supervisor = supervisor = Supervisor(settings.folder, settings.temporary) if MACHINE else None
        try:
            self.process = launch(self.printed.pipe, [supervisor.workers_end.fileno()] if supervisor else [])
        except BaseException:
            self._close_the_helpers()
            raise
        workspace.note_process(self.process.pid, is_running=True)
        assert self.process.stdin and self.process.stdout
        self.orders, self.messages = self.process.stdin, self.process.stdout
        self.watchdog = threading.Thread(target=self._watch, daemon=True)
        self.watchdog.start()
        self._send(settings._replace(is_supervised=bool(supervisor and supervisor.take_on(self.process.pid))))

    def ask(self, order: Order, timeout: float) -> Waiting | Outcome:
        """Send an order, and read until the worker waits or the call's process is gone."""
        self.deadline = time.monotonic() + timeout
        try:
            self._send(order)
            return self._answer(timeout)
        finally:
            self.deadline = math.inf

    def _send(self, order: WorkerSettings | Order) -> None:
        with suppress(OSError):  # it has died, which the next read will show
            self.orders.write(pickle.dumps(order))
            self.orders.flush()

    def _answer(self, timeout: float) -> Waiting | Outcome:
        outcome = None
        while isinstance(message := self._receive(), Outcome):
            outcome = message  # the state is not final until the process is gone
        if violation := self.supervisor and self.supervisor.violation():  # even if the code ignored it
            self.close()
            place = message.place if isinstance(message, DeniedAt) else statement.Place()
            raise stopped(place, violation.action, remedy_for(violation.guard))
        if isinstance(message, Waiting):
            return message
        if outcome and isinstance(message, Exited):
            return outcome
        self.close()  # an order that a dead call did not read is still in the pipe
        if isinstance(message, errors.CannotRun):
            message.printed = self.printed.take()
            raise message
        if self.timed_out:
            return Outcome(Ending.TIMED_OUT, timeout=timeout)
        return Outcome(Ending.DIED, exit_status=message.status if isinstance(message, Exited) else None)

    def _receive(self) -> Message:
        self.has_begun = self.has_begun or BEGINNING in self.messages  # this skips the lines before it
        while True:
            try:
                message: Message | Remarks = pickle.load(self.messages)
            except (EOFError, pickle.UnpicklingError):
                return Exited(self.close())
            if not isinstance(message, Remarks):
                return message
            self.workspace.remarks.notes.update(message.notes)
            self.workspace.remarks.secrets.update(message.secrets)

    def _watch(self) -> None:
        """Enforce the time limit. This is a thread, since select does not take pipes on Windows."""
        while not self.closed.wait(0.05):
            if time.monotonic() > self.deadline:
                self.timed_out = True
                self.kill()

    def kill(self) -> None:
        """Any thread may call this. Whoever is reading then finds the pipe closed."""
        with self.ending:
            if not self.closed.is_set():
                kill(self.process.pid)

    def close(self) -> int | None:
        """End the worker, and return its exit status."""
        self.kill()
        with self.ending:
            if self.closed.is_set():
                return None
            self.closed.set()
        with suppress(OSError):
            self.orders.close()
        self.watchdog.join()
        with self.messages:
            self.messages.read()  # ends only when the forked call is gone too
        self._close_the_helpers()
        self.workspace.note_process(self.process.pid, is_running=False)
        return self.process.wait()

    def _close_the_helpers(self) -> None:
        self.printed.close()
        if self.supervisor:
            self.supervisor.close()


class WorkerOutput:
    def __init__(self) -> None:
        source, self.pipe = os.pipe()
        self.texts: queue.SimpleQueue[bytearray] = queue.SimpleQueue()
        self.last: str | None = None
        threading.Thread(target=self._collect, args=[source], daemon=True).start()

    def take(self) -> str:
        """The output since the last `take`, or since the start of a call if that is later."""
        if self.last is not None:
            return self.last
        os.write(self.pipe, END)  # it arrives after all that the worker has written
        return self.texts.get().rpartition(NEW_CALL)[2].decode("utf-8", "replace")

    def close(self) -> None:
        self.last = self.take()
        os.close(self.pipe)

    def _collect(self, source: int) -> None:
        unread = bytearray()
        with open(source, "rb", buffering=0) as pipe:
            while chunk := pipe.read(2**16):
                unread += chunk
                while (end := unread.find(END, -len(chunk) - len(END))) >= 0:
                    self.texts.put(unread[:end])
                    del unread[: end + len(END)]
                del unread[:-MAX_BYTES]
