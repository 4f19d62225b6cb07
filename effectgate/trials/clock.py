"""Two quick runs agree on a time in whole seconds, so a value that varies can look constant."""

import re
import time
from collections.abc import Iterable


def wait_if_the_time_is_in(texts: Iterable[str]) -> None:
    """Wait for the next second, if any of these texts may hold the time in whole seconds."""
    recent = "|".join(str(int(time.time() - age) // 1000) for age in (0, 1000))
    pattern = re.compile(rf"\d\d:\d\d:\d\d(?![.\d])|\b({recent})\d{{3}}\b(?!\.\d\d)")
    if any(map(pattern.search, texts)):
        time.sleep(1.02 - time.time() % 1)
