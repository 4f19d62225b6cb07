"""Keep a large bound value out of the trace, where a blob would be spelled out twice at double its size.

sqlite3 traces a statement with its placeholders if the full text would pass the connection's limit on
length. So that limit is lowered to the value's own size, until the statement starts.
"""

import sqlite3
import sys
from typing import Any

LARGE = 2**20
PLAIN = (type(None), bool, int, float, str, bytes, bytearray, memoryview)


class LargeValues:
    def __init__(self) -> None:
        self.were_bound = False  # in this request
        self.lowered: tuple[Any, int] | None = None  # the connection, and the limit that it had

    def binding(self, connection: Any, parameters: Any) -> Any:
        """Call it just before the parameters are bound. It returns them."""
        values = parameters.values() if type(parameters) is dict else parameters
        if sys.version_info < (3, 11) or type(parameters) not in (tuple, list, dict):
            return parameters
        size = max(map(_size, values), default=0)
        # An adapter could make a value longer than the lowered limit.
        kinds = [(type(value), sqlite3.PrepareProtocol) for value in values] if size >= LARGE else []
        if kinds and all(kind[0] in PLAIN and kind not in sqlite3.adapters for kind in kinds):
            self.restore()
            limit = connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(size + 1, limit))
            self.were_bound, self.lowered = True, (connection, limit)
        return parameters

    def restore(self) -> None:
        if sys.version_info >= (3, 11) and self.lowered:
            (connection, limit), self.lowered = self.lowered, None
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limit)


def _size(value: object) -> int:
    if type(value) is str:
        return len(value) if value.isascii() else len(value.encode("utf-8", "surrogatepass"))
    return memoryview(value).nbytes if isinstance(value, (bytes, bytearray, memoryview)) else 0
