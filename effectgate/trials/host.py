"""Start a worker process, talk to it within a time limit, and end it with all that it started."""

import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any, NamedTuple

from effectgate.values import KIT, CannotRun, Outcome


def may_fork() -> bool:
    """Forking is unsafe on macOS, absent on Windows, and some C libraries do not survive it."""
    return sys.platform == "linux" and not os.environ.get("EFFECTGATE_NO_FORK")


class Answer(NamedTuple):
    """The worker waits with `detail`, or its call is over and `outcome` says how."""

    detail: int = 0
    outcome: Outcome | None = None


class Host:
    orders: IO[bytes]
    messages: IO[bytes]

    def __init__(self, greeting: tuple[object, ...]) -> None:
        self.imported, self.timed_out, self.deadline = False, False, float("inf")
        self.closed = threading.Event()
        self.watchdog = threading.Thread(target=self._watch, daemon=True)
        self.ending = threading.Lock()
        self.process: Any = None
        # A copy of this process will do if its hash seed is fixed already, and saves the imports.
        if may_fork() and not sys.flags.hash_randomization and threading.active_count() == 1:
            self._fork()
        else:
            self._spawn()
        self._send(greeting)

    def _fork(self) -> None:
        from effectgate.worker import process as worker

        (their_orders, orders), (messages, their_messages) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    signal.signal(number, signal.SIG_DFL)
                os.dup2(their_orders, 0)
                os.dup2(their_messages, 1)
                # Another worker's pipe, held open here, would hide that the kit has gone.
                os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
                worker.main()
            finally:
                os._exit(2)
        os.close(their_orders)
        os.close(their_messages)
        self.orders, self.messages = open(orders, "wb"), open(messages, "rb")

    def _spawn(self) -> None:
        import subprocess

        environment = os.environ | {"PYTHONHASHSEED": "0"}
        environment.pop("PYTHONSAFEPATH", None)  # the worker finds the kit beside itself
        self.process = subprocess.Popen(
            [sys.executable, os.path.join(KIT, "effectgate", "launch.py"), "effectgate.worker.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,
        )
        self.pid, self.orders = self.process.pid, self.process.stdin
        self.messages = self.process.stdout

    def ask(self, order: object, seconds: float) -> Answer:
        """Send an order, and read until the worker waits or the call's process is gone."""
        self.deadline = time.monotonic() + seconds
        if self.watchdog.ident is None:  # not sooner, since a process with threads must not fork
            self.watchdog.start()
        try:
            self._send(order)
            return self._answer()
        finally:
            self.deadline = float("inf")

    def _send(self, order: object) -> None:
        with suppress(OSError):  # it has died, which the next read will show
            self.orders.write(pickle.dumps(order))
            self.orders.flush()

    def _answer(self) -> Answer:
        outcome = None
        while True:
            try:
                kind, detail = pickle.load(self.messages)
            except (EOFError, pickle.UnpicklingError):
                kind, detail = "exited", self.close()
            if kind == "cannot run":
                self.close()
                raise CannotRun(detail)
            if kind == "outcome":
                outcome = detail
            elif kind != "exited":
                return Answer(detail)
            elif outcome:
                return Answer(outcome=outcome)
            else:
                self.close()  # an order that the dead call did not read is still in the pipe
                ended = Outcome("timed out") if self.timed_out else Outcome("died", exit_status=detail)
                return Answer(outcome=ended)

    def _watch(self) -> None:
        """A thread and not select, which does not take pipes on Windows."""
        while not self.closed.wait(0.05):
            if time.monotonic() > self.deadline:
                self.timed_out = True
                self.kill()

    def kill(self) -> None:
        """Any thread may call this. Whoever is reading then finds the pipe closed."""
        with self.ending, suppress(OSError):
            if self.closed.is_set():
                return
            if sys.platform == "win32":
                self.process.kill()
            else:
                os.kill(self.pid, signal.SIGKILL)  # it may not lead its own group yet
                os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> int | None:
        """End it, and return its exit status."""
        self.kill()
        with self.ending:
            if self.closed.is_set():
                return None
            self.closed.set()
        with suppress(OSError):
            self.orders.close()
        if self.watchdog.is_alive():
            self.watchdog.join()
        with self.messages:
            self.messages.read()  # ends only when the forked call is gone too
        if self.process:
            return int(self.process.wait())
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
