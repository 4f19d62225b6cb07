"""Give the statements of a disturbed trial the numbers that they have in the clean run, and so in the grid.

A failure shifts the count: the code may skip statements, add a ROLLBACK, or run some again.
"""

import re
from bisect import bisect
from collections.abc import Sequence
from itertools import count

from effectgate.worker.messages import Outcome
from effectgate.worker.statements import Statement


def renumbered(outcome: Outcome, clean: Outcome, first_disturbed: int) -> Outcome:
    """A statement that the clean run lacks gets a number after its last."""
    later = [statement for statement in outcome.statements if statement.number >= first_disturbed]
    if not later:
        return outcome
    clean_numbers: dict[object, list[int]] = {}
    for statement in clean.statements:
        for likeness in _likenesses(statement):
            clean_numbers.setdefault(likeness, []).append(statement.number)

    numbers, last, unused = {}, first_disturbed - 1, count(clean.statement_count + 1)
    for statement in later:
        if alike := next(filter(None, map(clean_numbers.get, _likenesses(statement))), None):
            # The next of its kind, or else it is a repeat.
            numbers[statement.number] = last = alike[min(bisect(alike, last), len(alike) - 1)]
        else:
            numbers[statement.number] = next(unused)

    def numbered(statement: Statement) -> Statement:
        return (
            statement._replace(number=numbers[statement.number]) if statement.number in numbers else statement
        )

    opened_by = outcome.opened_by and numbered(outcome.opened_by)
    return outcome._replace(statements=tuple(map(numbered, outcome.statements)), opened_by=opened_by)


def _likenesses(statement: Statement) -> Sequence[object]:
    """The closest first. Its values may vary, and are not filled in if it failed to compile."""
    where = statement.place.lines, statement.place.application
    opening = re.findall("[A-Z]+", statement.sql[:100].upper())[:3]
    return (where, statement.sql), (where, *opening, None)
