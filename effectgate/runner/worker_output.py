"""Collect what a worker prints. It goes through a pipe, since the disk fault would hit a file."""

import os
import queue
import threading

from effectgate.worker.output import NEW_CALL

MAX_BYTES = 2**20
END = b"\0effectgate: that is all\0"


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
