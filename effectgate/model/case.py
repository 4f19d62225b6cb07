"""A suite as values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from effectgate.model.state import Row

Json = Any  # for what only the user knows the shape of: requests and replies
Literals = Mapping[str, tuple[Row, ...]]  # all the rows of each table that is listed
ANY_REPLY = object()


class Case(NamedTuple):
    id: str
    positive: bool
    request: Mapping[str, Json]
    seam: Mapping[str, Json]
    response: Json  # or ANY_REPLY
    raises: str | None
    state: Literals | None

    @property
    def kind(self) -> str:
        return "positive" if self.positive else "negative"

    @property
    def states_its_reply(self) -> bool:
        return self.response is not ANY_REPLY or self.raises is not None

    @property
    def arguments(self) -> Mapping[str, Json]:
        return {**self.request, **self.seam}
