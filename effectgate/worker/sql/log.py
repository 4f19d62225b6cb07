"""The statements of one call, numbered in order."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from effectgate.model.state import shortened
from effectgate.model.statement import Place, Statement

MAX_RECORDED_STATEMENTS = 10_000  # the inner rows of an executemany don't count towards this
MAX_SQL_LENGTH = 2000
OUTER_ROWS = 2  # at each end of an executemany


class Draft(SimpleNamespace):
    """The fields of a Statement, which can still be changed while it runs."""

    def __getattr__(self, field: str) -> Any:
        return Statement._field_defaults[field]

    def frozen(self, is_last: bool = False) -> Statement:
        return Statement(**vars(self), position=self.number, is_last=is_last)


class Log:
    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.count = self.inner_rows = 0
        self.batch: object = None
        self.outer_rows: list[Draft] = []  # of that batch
        self.file_changes: dict[str, Statement] = {}  # the last one to each path

    def draft(self, sql: str, in_transaction: bool, batch: object, where: Callable[[], Place]) -> Draft:
        """The next statement. `batch` is equal for the rows of one executemany, and otherwise None."""
        batch = batch if in_transaction else None  # outside one, each row commits
        if batch is None or batch != self.batch:
            self.batch, self.outer_rows = batch, []
        place = self.outer_rows[0].place if self.outer_rows else where() if self._has_room() else Place()
        sql = shortened(sql, MAX_SQL_LENGTH)
        return Draft(number=self.count + 1, sql=sql, place=place, in_transaction=in_transaction)

    def add(self, statement: Draft) -> None:
        self.count += 1
        if not self._has_room() and not statement.outside:
            return
        self.drafts.append(statement)
        self.outer_rows.append(statement)
        if len(self.outer_rows) > 2 * OUTER_ROWS:
            inner = self.outer_rows.pop(OUTER_ROWS)
            inner.is_inner_row = True
            self.inner_rows += 1
            if inner.number > MAX_RECORDED_STATEMENTS:
                del self.drafts[-1 - OUTER_ROWS]

    def frozen(self) -> tuple[Statement, ...]:
        return tuple(draft.frozen(is_last=draft.number == self.count) for draft in self.drafts)

    def hand_over(self) -> tuple[Statement, ...]:
        """Return the statements so far, and keep only the last, which may yet change."""
        statements, self.drafts = self.frozen(), self.drafts[-1:]
        return statements

    def _has_room(self) -> bool:
        return self.count - self.inner_rows <= MAX_RECORDED_STATEMENTS
