"""Tell a write that failed because the machine has no room from one that a fault or the code failed."""

import opcode
from collections.abc import Callable

DEFAULT_MAX_PAGES = 2**30 - 1  # newer versions of SQLite allow more


def sqlite_ran_out(error: Exception, fault_fired: bool, max_pages: Callable[[], int]) -> bool:
    """SQLite frees its journal at once, so a look at the folder afterwards would not tell."""
    if str(error) == "disk I/O error":
        return not fault_fired
    return str(error) == "database or disk is full" and max_pages() >= DEFAULT_MAX_PAGES


def is_from_the_system(error: BaseException, code: int) -> bool:
    """Whether it is an OSError with this errno, and from no `raise` statement such as a seam's."""
    link = error.__traceback__
    if not link or not isinstance(error, OSError) or error.errno != code:
        return False
    while link.tb_next:
        link = link.tb_next
    return opcode.opname[link.tb_frame.f_code.co_code[link.tb_lasti]] != "RAISE_VARARGS"
