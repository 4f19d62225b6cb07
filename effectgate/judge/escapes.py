"""What a rollback does not take back: outside calls, and files that were lost."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from effectgate.model import history, state, statement
from effectgate.model.case import Case
from effectgate.model.outcome import Outcome


class Work:
    """The outside calls that a success makes. An alert that is sent only on a failure is not among them."""

    def __init__(self, successes: Iterable[Outcome] = ()) -> None:
        self.marks = {mark for each in successes for call in each.outside_calls for mark in _marks(call)}

    def calls_in(self, outcomes: Iterable[Outcome | None]) -> list[statement.Statement]:
        calls = [call for outcome in outcomes if outcome for call in outcome.outside_calls]
        return [call for call in calls if not self.marks.isdisjoint(_marks(call))]

    def surplus(self, run: history.Run, usual: history.Run) -> list[statement.Statement]:
        """The outside calls that `run` makes more often than `usual` does."""
        calls = self.calls_in(run.outcomes)
        more = Counter(map(name_of, calls)) - Counter(map(name_of, self.calls_in(usual.outcomes)))
        return [call for call in calls if name_of(call) in more]

    def escaped(self, run: history.Run, case: Case, clean: history.Run) -> frozenset[str]:
        """Name the calls and files that escaped. `run` holds only the outcomes whose calls are judged."""
        if is_undone(run.state, clean.state, case):
            return frozenset([*map(name_of, self.calls_in(run.outcomes)), *run.state.lost_files])
        return frozenset(map(name_of, self.surplus(run, clean)))


def is_undone(left: state.State, meant: state.State, case: Case) -> bool:
    """Whether the database is unchanged, though this case is a rejection or should have changed it."""
    return not left.changes and (bool(meant.changes) or not case.positive)


def _marks(call: statement.Statement) -> Sequence[object]:
    """One function may send both receipts and alerts. Two calls differ if their lines and words both do."""
    return (call.outside, call.place.route), (call.outside, call.wording)


def name_of(step: statement.Statement) -> str:
    return step.outside or step.file or ""


def steps_of(outcome: Outcome, lost_files: Mapping[str, str]) -> list[statement.Statement]:
    """The statements and the outside calls, with each file at the point where it was lost."""

    def losing(path: str) -> statement.Statement:
        parts = path.split("/")
        itself_then_its_folders = ["/".join(parts[:end]) for end in range(len(parts), 0, -1)]
        unseen = statement.Statement(0, "", position=math.inf)  # lost by C code, or through an older handle
        change = next(filter(None, map(outcome.file_changes.get, itself_then_its_folders)), unseen)
        return change._replace(sql=f"{path} is {lost_files[path]}", file=path)

    return sorted([*outcome.statements, *map(losing, lost_files)], key=lambda step: step.position)
