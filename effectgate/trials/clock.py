"""Two quick runs agree on a time in whole seconds, so a value that varies can look constant."""

import time
from collections.abc import Iterable

from effectgate.state.words import Clock


def wait_if_the_time_is_in(words: Iterable[str], clock: Clock) -> None:
    """Wait for the next second if a word may be this one, give or take some minutes or days."""
    moments = filter(None, map(clock.moment_of, words))
    if any(m.resolution == 1 and round(m.seconds) % 60 == int(clock.now) % 60 for m in moments):
        wait_for_a_tick(clock.now)


def wait_for_a_tick(since: float) -> None:
    time.sleep(max(int(since) + 1.02 - time.time(), 0))
