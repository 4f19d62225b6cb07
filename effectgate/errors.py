"""What ends a run with exit 2."""


class CannotRun(Exception):
    """The text is one line, with the cause and the remedy."""


def own_fault(error: Exception) -> str:
    return f"a fault in effectgate itself: {type(error).__name__}: {error}"


def no_room(cause: object) -> str:
    return f"the temporary folder can't be written to ({cause}); free some space, or set TMPDIR to another"
