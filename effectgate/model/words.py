"""Split a value into words, and read the times among them."""

import functools
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timezone
from typing import NamedTuple

from effectgate.model.state import Cell, Long, Row, Table

DAY = 86400
JULIAN_DAY_OF_1970 = 2440587.5
# A time without a date wraps around this long after the run's start. Code rarely adds such an odd span.
TIME_OF_DAY_WRAPS_AFTER = 13 * 3600 + 17 * 60

# Python's logging writes a comma before the milliseconds.
TIMESTAMP = (
    r"(?:\d{4}-\d\d-\d\d[T ]|(?<![\d:]))\d\d:\d\d(?::\d\d(?:\.\d+|,\d{3}(?= |$))?)?"
    r"(?:Z|[+-]\d\d:?\d\d)?(?![\d:])"
)
# Not every sign splits a text: base64 and URL-safe tokens hold + / - _ at random, and may end in =.
SEPARATOR = r"""[\s"'`()\[\]{}<>,&;|:?]|=(?=\w)"""
BOUNDARY = re.compile(f"({TIMESTAMP}|{SEPARATOR})", re.ASCII)
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?", re.ASCII)
EPOCH = re.compile(r"([1-4]\d{9})((?:\d{3}){0,3})(\.\d+)?", re.ASCII)
JULIAN_DAY = re.compile(r"24\d{5}\.\d+", re.ASCII)
CALENDAR = re.compile(
    r"(?:(?P<year>(?:19|2\d)\d\d)-?(?P<month>\d\d)-?(?P<day>\d\d)(?:[T _-]?(?=\d)|$)|(?=\d\d:))"
    r"(?:(?P<hour>\d\d):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?:Z|(?P<zone_hours>[+-]\d\d):?(?P<zone_minutes>\d\d))?)?",
    re.ASCII,
)


class Moment(NamedTuple):
    seconds: float  # since 1970, taking a time with no zone for UTC
    resolution: int  # in seconds; 0 if it is finer


class Clock(NamedTuple):  # how far the run has got, in seconds since 1970
    began: float = 0
    now: float = 0
    utc_offset: int = 0

    def moment_of(self, word: str) -> Moment | None:
        if found := EPOCH.fullmatch(word):
            return Moment(int(found[1]), 0 if found[2] or found[3] else 1)
        if JULIAN_DAY.fullmatch(word):
            return Moment((float(word) - JULIAN_DAY_OF_1970) * DAY, 0)
        if found := CALENDAR.fullmatch(word):
            with suppress(ValueError):  # there is no such day or hour
                return self._from_the_calendar({k: int(v) for k, v in found.groupdict().items() if v})
        return None

    def _from_the_calendar(self, fields: dict[str, int]) -> Moment:
        hours, minutes = fields.pop("zone_hours", 0), fields.pop("zone_minutes", 0)
        zone = 3600 * hours + 60 * (-minutes if hours < 0 else minutes)
        resolution = 1 if "second" in fields else 60 if "hour" in fields else DAY
        if fields.pop("fraction", None) is not None:
            resolution = 0
        full = {"year": 1970, "month": 1, "day": 1} | fields
        seconds = datetime(**full, tzinfo=timezone.utc).timestamp() - zone
        if "year" not in fields:
            last = self.began + TIME_OF_DAY_WRAPS_AFTER
            seconds = last - (last - seconds) % DAY
        return Moment(seconds, resolution)

    def is_current(self, word: str) -> bool:
        """Whether this is a time within the run, in UTC or in local time."""
        moment = self.moment_of(word)
        times = [moment.seconds - offset for offset in (0, self.utc_offset)] if moment else []
        return any(moment and self.began - moment.resolution - 1 <= time <= self.now + 1 for time in times)


def blurred(row: Row, table: Table, clock: Clock) -> Row:
    """Mask the values that are known to vary without a second run, keeping only their types."""
    timed = [n for n in table.clocked if n < len(row) and any(map(clock.is_current, words_of(row[n])))]
    return tuple(cell.blurred() if n in table.volatile or n in timed else cell for n, cell in enumerate(row))


@functools.lru_cache(maxsize=1000)
def words_of(cell: Cell) -> tuple[str, ...]:
    """A text's words and what lies between them. Any other value is one word, or none."""
    value = cell.value
    if isinstance(value, str):
        return tuple(filter(None, BOUNDARY.split(value)))
    if value is None or isinstance(value, Long):
        return ()
    return (value.hex() if isinstance(value, bytes) else repr(value),)


def words_in(cells: Iterable[Cell]) -> set[str]:
    return {word for cell in cells for word in words_of(cell)}


def is_number(word: str) -> bool:
    return NUMBER.fullmatch(word) is not None
