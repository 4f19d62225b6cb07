"""Run the command that watch was given, and hear what its Python processes say."""

import os
import pickle
import select
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

from effectgate.launch import PACKAGE
from effectgate.model.errors import CannotRun
from effectgate.runner.cleanup import kill
from effectgate.runner.worker_handle import WATCH, Fork
from effectgate.runner.workspace import Workspace
from effectgate.watch.protocol import NOT_FORKED, AgentMessage, with_address

GRACE = 10  # seconds that the tests get to tidy up after Ctrl-C


class WatchedCommand:
    def __init__(self, words: Sequence[str], functions: Sequence[str], workspace: Workspace) -> None:
        self.words, self.functions, self.workspace, self.is_interrupted = words, functions, workspace, False
        folder = workspace.folder
        self.listener = socket.socket(socket.AF_UNIX)
        with_address(folder, self.listener.bind)
        self.listener.listen(socket.SOMAXCONN)
        paths = filter(None, [os.path.join(PACKAGE, "watch", "startup"), os.environ.get("PYTHONPATH")])
        variables = {"PYTHONPATH": os.pathsep.join(paths), WATCH: f"{' '.join(functions)};{folder}"}
        try:
            # It gets its own session, so that Ctrl-C reaches it only once, from us.
            self.process = subprocess.Popen(words, env=os.environ | variables, start_new_session=True)
        except OSError as error:
            self.listener.close()
            raise CannotRun(f"{words[0]} can't be started: {error.strerror}; check the command") from None
        workspace.note_process(self.process.pid, is_running=True)
        workspace.at_the_end.append(self.stop)

    def messages(self) -> Iterator[tuple[AgentMessage, socket.socket]]:
        """Yield each message with its connection, until the command has ended."""
        while True:
            has_ended = self.process.poll() is not None
            if select.select([self.listener], [], [], 0 if has_ended else 0.02)[0]:
                with self.listener.accept()[0] as channel, channel.makefile("rb") as stream:
                    try:
                        message = pickle.load(stream)
                    except (EOFError, pickle.UnpicklingError, OSError):  # its process was stopped
                        continue
                    yield message, channel
            elif has_ended:
                return

    def mark(self, name: str) -> str | None:
        """The text that a watched Python has left under this name, because it could not use the socket."""
        path = os.path.join(self.workspace.folder, name)
        return os.readlink(path) if os.path.islink(path) else None

    def interrupt(self) -> None:
        if self.process.returncode is None and not self.is_interrupted:
            self.is_interrupted = True
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGINT)

    def stop(self) -> None:
        self.listener.close()  # so that any call goes straight on
        self.interrupt()
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE)
            kill(self.process.pid)
            self.process.wait()
        self.workspace.note_process(self.process.pid, is_running=False)


class ForkServer:
    def __init__(self, pid: int, channel: socket.socket, timeout: float) -> None:
        self.pid, self.channel, self.asking = pid, channel, threading.Lock()
        channel.settimeout(timeout)

    def launch(self, stderr: int, lines: Sequence[int]) -> Fork:
        (their_stdin, stdin), (stdout, their_stdout) = os.pipe(), os.pipe()
        pipes = open(stdin, "wb"), open(stdout, "rb")
        try:
            with self.asking:
                socket.send_fds(self.channel, [b"+"], [their_stdin, their_stdout, stderr, *lines])
                answer = self.channel.recv(2**12).decode(errors="replace")
        except OSError as error:
            answer = f"no answer came ({error})"
        finally:
            os.close(their_stdin)
            os.close(their_stdout)
        if answer.isdigit():
            return Fork(int(answer), *pipes)
        for pipe in pipes:
            pipe.close()
        self._kill()  # it may hold the pipes that are on their way to it
        raise CannotRun(f"{NOT_FORKED}: {answer or 'the fork ended at once'}")

    def dismiss(self) -> None:
        """The real call goes on once the fork server has gone."""
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)
            try:
                self.channel.recv(1)
            except TimeoutError:
                self._kill()

    def _kill(self) -> None:
        with suppress(OSError):
            os.kill(self.pid, signal.SIGKILL)
