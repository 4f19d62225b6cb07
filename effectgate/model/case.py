"""A case is one call to check. It comes from a suite, or from a test that watch sees."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from effectgate.model.state import Row
from effectgate.model.statement import Frame

Json = Any  # for what only the user knows the shape of: requests and replies
Literals = Mapping[str, tuple[Row, ...]]  # all the rows of each table that is listed
ANY_REPLY = object()


class Expected(Enum):
    ACCEPTED = auto()
    REJECTED = auto()
    EITHER = auto()  # a test's call comes with no expectation, so its clean run decides


class Origin(NamedTuple):
    call: str = ""  # what is called: a suite's function, or a request such as "POST /orders"
    test: str = ""  # under watch: the test that made the call
    command: Sequence[str] = ()  # under watch: the words that check that test again
    endpoint: str = ""  # under watch: a route such as "POST /orders/<id>", a command's name or a function
    holders: Sequence[Frame] = ()  # under watch: the functions that hold all its writes, innermost first


class Case(NamedTuple):
    id: str
    expects: Expected
    origin: Origin = Origin()
    request: Mapping[str, Json] = {}
    seam: Mapping[str, Json] = {}
    response: Json = ANY_REPLY
    raises: str | None = None
    state: Literals | None = None
    was_accepted: bool = True  # in its clean run

    @property
    def is_watched(self) -> bool:
        return bool(self.origin.test)

    @property
    def known_as(self) -> str:
        """Its name in an entry for known findings and in JUnit, which must be the same in each run."""
        return self.origin.endpoint or self.id

    @property
    def positive(self) -> bool:
        return self.was_accepted if self.expects is Expected.EITHER else self.expects is Expected.ACCEPTED

    @property
    def kind(self) -> str:
        return "positive" if self.positive else "negative"

    @property
    def states_its_reply(self) -> bool:
        return self.response is not ANY_REPLY or self.raises is not None

    @property
    def arguments(self) -> Mapping[str, Json]:
        return {**self.request, **self.seam}
