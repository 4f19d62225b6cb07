"""Find the project's functions that write outside any call, to suggest for --function."""

import functools
import os
import posix
import re
import sys
from types import FrameType

from effectgate.launch import PACKAGE
from effectgate.worker import places, stacks

DJANGOS_COMMANDS = "django.core.management.commands."
SOURCE_FOLDERS = [os.path.abspath(folder) for folder in (".", "src")]
OF_THE_TESTS = re.compile(r"(^|\.)(__main__|conftest|tests?|test_\w+|\w+_tests?)(\.|$)")


def called_by_the_test() -> str:
    """The project's outermost function on the stack, spelled as for --function. Empty if there is none."""
    name = ""
    for frame in stacks.outwards(sys._getframe()):
        if stacks.module_of(frame).startswith(DJANGOS_COMMANDS):  # such as the test runner's own `migrate`
            return ""
        if _is_own(frame.f_code.co_filename):
            if OF_THE_TESTS.search(stacks.module_of(frame)):
                break
            name = name if "<" in name_of(frame) else name_of(frame)
    return name


def line_of_a_script() -> str:
    """The current line, which serves as the test's name when no test runner is in use."""
    own = (frame for frame in stacks.outwards(sys._getframe()) if _is_own(frame.f_code.co_filename))
    return next((f"{f.f_code.co_filename.rpartition('/')[2]}:{f.f_lineno}" for f in own), "a script")


def name_of(frame: FrameType) -> str:
    return f"{stacks.module_of(frame)}:{frame.f_code.co_qualname}"  # type: ignore[attr-defined]


@functools.cache
def _is_own(file: str) -> bool:
    """An installed file, as under tox, is the project's if its source lies in the working directory."""
    if file.startswith(("<", PACKAGE + "/")):
        return False
    root = places.library_root(file)
    return not root or any(posix.access(f + file.removeprefix(root), posix.F_OK) for f in SOURCE_FOLDERS)
