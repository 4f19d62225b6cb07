"""The run's temporary folder, and all else that its workers share. No process and no folder outlives it."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from effectgate.launch import command_for
from effectgate.model import errors, trial
from effectgate.model.outcome import Remarks
from effectgate.runner import cleanup

SPARE_BYTES = 2**18


class Workspace:
    def __init__(self, timeout: float, progress: Callable[[trial.TrialName | None], None], remarks: Remarks):
        self.timeout, self.progress, self.remarks = timeout, progress, remarks
        self.at_the_end: list[Callable[[], object]] = []  # called before the folder is removed
        # tempfile would pass over a TMPDIR that is full or read-only, and copy the database somewhere else.
        named = os.environ.get("TMPDIR", "")
        try:
            made = tempfile.mkdtemp(prefix="effectgate-", dir=named if os.path.isdir(named) else None)
        except OSError as error:
            raise errors.no_room(error) from None
        self.folder = os.path.realpath(made)
        python, *words = command_for(cleanup.__name__)
        command = [python, "-S", *words, self.folder]
        self.cleaner = Popen(command, 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, Exception):
                self.check_room()  # a full disk would be the real cause of the error
        finally:
            try:
                self._clean_up()
            except KeyboardInterrupt:  # only the first Ctrl-C interrupts
                self._clean_up()
                raise

    def note_process(self, pid: int, is_running: bool) -> None:
        """Tell the cleaner. It must hear of the end too, since another process may get the same id."""
        assert self.cleaner.stdin
        with suppress(OSError):  # Ctrl-C on Windows has ended the cleaner, and this process is cleaning up
            self.cleaner.stdin.write(f"{pid} {is_running}\n".encode())

    def check_room(self) -> None:
        """Try a real write, since the count of free bytes ignores quotas and limits on file size."""
        try:
            with tempfile.TemporaryFile(dir=self.folder) as file:
                file.write(bytes(SPARE_BYTES))
        except OSError as error:
            raise errors.no_room(f"{error.strerror} in {os.path.dirname(self.folder)}") from None

    def _clean_up(self) -> None:
        for end in self.at_the_end:
            end()
        cleanup.remove_patiently(self.folder)
        with self.cleaner:
            self.cleaner.kill()
