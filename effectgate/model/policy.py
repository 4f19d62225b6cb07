"""A suite as values."""

from typing import NamedTuple

from effectgate.model.verdicts import Gate, Verdict


class Extent(NamedTuple):
    """The tables by which one finding is told from another of the same verdict."""

    kept: frozenset[str] = frozenset()  # they differ from the state before the call, or are what escaped
    missing: frozenset[str] = frozenset()  # they differ from the state after it


class Known(NamedTuple):
    case: str
    verdict: Verdict
    reason: str
    gate: Gate
    extent: Extent | None = None
    claims_success: bool = False
