"""Find the project's functions that write, to suggest for --function."""

import functools
import re
import sys
from collections.abc import Iterable
from itertools import takewhile
from types import FrameType

from effectgate.launch import PACKAGE
from effectgate.watch import protocol
from effectgate.worker import places, stacks
from effectgate.worker.stacks import module_of

OF_THE_TESTS = re.compile(r"(^|\.)(__main__|conftest|tests?|test_\w+|\w+_tests?)(\.|$)")


class Writers:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.told: set[str] = set()

    def note(self) -> None:
        """Call it when a row has been written. It reports the function that the test itself called."""
        own = _own(stacks.outwards(sys._getframe()))
        names = list(map(name_of, takewhile(lambda frame: not OF_THE_TESTS.search(module_of(frame)), own)))
        name = next((name for name in reversed(names) if "<" not in name), None)
        if name and name not in self.told:
            self.told.add(name)
            protocol.tell(self.folder, protocol.Writer(name))


def line_of_a_script(frames: Iterable[FrameType]) -> str:
    """The current line, which serves as the test's name when no test runner is in use."""
    return next((f"{f.f_code.co_filename.rpartition('/')[2]}:{f.f_lineno}" for f in _own(frames)), "a script")


def name_of(frame: FrameType) -> str:
    return f"{module_of(frame)}:{frame.f_code.co_qualname}"  # type: ignore[attr-defined]


def _own(frames: Iterable[FrameType]) -> Iterable[FrameType]:
    return (frame for frame in frames if _is_own(frame.f_code.co_filename))


@functools.cache
def _is_own(file: str) -> bool:
    return not file.startswith(("<", PACKAGE + "/")) and places.library_root(file) is None
