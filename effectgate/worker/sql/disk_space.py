"""Tell a disk that is really full from a write that failed because of a fault or the user's code."""

import opcode
from collections.abc import Callable

DEFAULT_MAX_PAGES = 2**30 - 1  # newer versions of SQLite allow more


def sqlite_ran_out(error: Exception, fault_fired: bool, max_pages: Callable[[], int]) -> bool:
    """Judge by the error. A look at the disk won't tell, since SQLite frees its journal at once."""
    if str(error) == "disk I/O error":
        return not fault_fired
    return str(error) == "database or disk is full" and max_pages() >= DEFAULT_MAX_PAGES


def is_from_the_system(error: BaseException, code: int) -> bool:
    """Whether it is an OSError with this errno that the system raised, and not a `raise` statement."""
    link = error.__traceback__
    if not link or not isinstance(error, OSError) or error.errno != code:
        return False
    while link.tb_next:
        link = link.tb_next
    return opcode.opname[link.tb_frame.f_code.co_code[link.tb_lasti]] != "RAISE_VARARGS"
