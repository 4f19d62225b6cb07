"""Give the statements of a disturbed trial the numbers that they have in the clean run, and so in the grid.

A failure shifts the count: the code may skip statements, add a ROLLBACK, or run some again.
"""

import re
from bisect import bisect
from collections.abc import Sequence
from itertools import count

from effectgate.worker.messages import Outcome
from effectgate.worker.statements import Statement


class Numbering:
    """Made once from a clean run, for all the trials that are aimed by it."""

    def __init__(self, clean: Outcome) -> None:
        self.first_unused = clean.statement_count + 1
        self.by_likeness: dict[object, list[int]] = {}
        for statement in clean.statements:
            for likeness in _likenesses(statement):
                self.by_likeness.setdefault(likeness, []).append(statement.number)

    def applied_to(self, outcome: Outcome, first_disturbed: int) -> Outcome:
        """A statement that the clean run lacks gets a number after its last."""
        renumbered: dict[int, Statement] = {}  # by its number in the trial
        last, unused = first_disturbed - 1, count(self.first_unused)
        for statement in outcome.statements:
            if statement.number < first_disturbed:
                continue
            if alike := next(filter(None, map(self.by_likeness.get, _likenesses(statement))), None):
                # The next of its kind, or else it is a repeat.
                number = last = alike[min(bisect(alike, last), len(alike) - 1)]
            else:
                number = next(unused)
            renumbered[statement.number] = statement._replace(number=number)

        def numbered(statement: Statement) -> Statement:
            return renumbered.get(statement.number, statement)

        opened_by = outcome.opened_by and numbered(outcome.opened_by)
        return outcome._replace(statements=tuple(map(numbered, outcome.statements)), opened_by=opened_by)


def _likenesses(statement: Statement) -> Sequence[object]:
    """The closest first. Its values may vary, and are not filled in if it failed to compile."""
    where = statement.place.lines, statement.place.application
    opening = re.findall("[A-Z]+", statement.sql[:100].upper())[:3]
    return (where, statement.sql), (where, *opening, None)
