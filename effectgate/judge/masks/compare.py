"""Compare states and replies, allowing for the times and tokens that clean runs show to vary."""

import copy
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from effectgate.judge import replies
from effectgate.judge.masks.variation import Column, Masked, Token, Variation, is_plain, unlinked
from effectgate.model import case, policy
from effectgate.model.history import Run
from effectgate.model.state import Cell, Change, Part, Row, State, StateKey
from effectgate.model.words import Clock, words_in

MaskedRow = tuple[Cell | Masked, ...]
Leaves = Mapping[replies.Path, Cell | Masked]
Group = Sequence[Run]  # runs that should be equal
Links = Mapping[str, int]  # for each token, a hash of the places where the state holds it


class Site(NamedTuple):
    part: Part | None  # None for the reply
    name: str  # of a column, or of the innermost key

    def __str__(self) -> str:
        return f"{self.part}.{self.name}"


class Masks:
    def __init__(self, variations: Mapping[Site, Variation]) -> None:
        self.variations = variations
        self.parts = {site.part for site in variations}
        self.remembered: dict[StateKey, tuple[StateKey, Links]] = {}

    @property
    def columns(self) -> list[str]:
        return [str(site) for site in self.variations if site.part]

    @functools.cached_property
    def within_one_run(self) -> "Masks":
        """For two states of the same run. There a token that differs has been replaced."""
        exact = {site: copy.copy(variation) for site, variation in self.variations.items()}
        for each in exact.values():
            if each.shape and not each.column.is_volatile and False not in each.shape.numbers:
                each.shape = None  # a fraction stays masked, since it may measure a duration
        return Masks(exact)

    def key(self, state: State) -> StateKey:
        """A key that is equal for states which differ only in their times and tokens."""
        return self._compared(state)[0]

    def takes_a_word_for_a_token(self, state: State) -> bool:
        """Whether a plain word in it is masked. That ends if another trial has the same word."""
        cells = _cells(Run((), state)) if self.variations else {}
        words = [(site, word) for site in self.variations for word in words_in(cells.get(site, ()))]
        return any(is_plain(w) and type(self.variations[site].mask_word(w)) is Token for site, w in words)

    def rows(self, part: Part, change: Change, rows: Iterable[Row]) -> list[MaskedRow]:
        """Mask each row by itself, ignoring where else its tokens occur."""
        return [tuple(map(unlinked, self._masked(part, change, row))) for row in rows]

    def extent(self, left: State, after: State) -> policy.Extent:
        """The tables that are kept and missing. A table is not missing just because a linked table is."""

        def contents(state: State, part: Part) -> object:
            change = state.changes.get(part)
            if not change or not change.is_listed:
                return change and change.digest
            return [Counter(self.rows(part, change, side.rows)) for side in change.sides]

        parts = {part for part, _ in self.key(left) ^ self.key(after)}
        missing = {part for part in parts if contents(left, part) != contents(after, part)} or parts
        return policy.Extent(left.changed, frozenset(map(str, missing)))

    def reply(self, value: case.Json) -> Leaves:
        """A reply, apart from its times and tokens."""
        return {path: unlinked(cell) for path, cell in self._leaves(value).items()}

    def reply_in(self, run: Run, caller: int) -> Leaves:
        """Like `reply`, but a token says where it is stored, and whether the other caller got it too."""
        links = self._compared(run.state)[1]
        leaves = [self._leaves(outcome.reading.value) if outcome else {} for outcome in run.outcomes]
        theirs = {name for n, some in enumerate(leaves) if n != caller for name in _names(some.values())}

        def link(name: str) -> object:
            # A reply may have the token inside a URL, and a row may have it inside a file name.
            stored = [links[name]] if name in links else [links[s] for s in links if s in name or name in s]
            return (*sorted(stored), name in theirs) if stored else None

        return {path: _relinked(cell, link) for path, cell in leaves[caller].items()}

    def _leaves(self, value: case.Json) -> Leaves:
        return {path: self._mask(_site_in_reply(path), cell) for path, cell in replies.leaves(value).items()}

    def _mask(self, site: Site, cell: Cell) -> Cell | Masked:
        return self.variations[site].mask(cell) if site in self.variations else cell

    def _masked(self, part: Part, change: Change, row: Row) -> MaskedRow:
        columns = change.table.columns
        if part not in self.parts or len(row) != len(columns):
            return row
        return tuple(self._mask(Site(part, name), cell) for name, cell in zip(columns, row))

    def _compared(self, state: State) -> tuple[StateKey, Links]:
        if (key := state.key) not in self.remembered:
            self.remembered[key] = self._compare(state)
        return self.remembered[key]

    def _compare(self, state: State) -> tuple[StateKey, Links]:
        changes = [(part, c) for part, c in state.changes.items() if part in self.parts and c.is_listed]
        sides = [(part, change, side) for part, change in changes for side in (0, 1)]
        rows = [(part, n, self._masked(part, c, row)) for part, c, n in sides for row in c.sides[n].rows]
        places: dict[str, list[int]] = defaultdict(list)
        for part, side, row in rows:
            digest = hash(repr((part, side, list(map(unlinked, row)))))
            for position, name in enumerate(_names(row)):
                places[name].append(hash((digest, position)))
        links = {name: sum(some) for name, some in places.items()}
        twins = {name: link for name, link in links.items() if len(places[name]) > 1}
        digests: dict[Part, int] = defaultdict(int)
        for part, side, row in rows:
            digests[part] += hash(repr((side, [_relinked(cell, twins.get) for cell in row])))
        return frozenset((dict(state.key) | digests).items()), links


def learn_masks(groups: Sequence[Group], held: Set[str], clock: Clock, others: Sequence[Run] = ()) -> Masks:
    """`others` ran under faults. `held` are the start's words."""
    seen = [[_cells(run) for run in runs] for runs in groups]
    columns = _columns(groups)
    faulted: list[Mapping[Site, set[Cell]]] = []
    variations = {}
    for site in dict.fromkeys(site for runs in seen for cells in runs for site in cells):
        column = columns.get(site, Column())
        values = [[cells.get(site, set()) for cells in runs] for runs in seen]
        differs = any(some != runs[0] for runs in values for some in runs)
        if column.is_volatile or column.is_clocked or differs:
            faulted = faulted or list(map(_cells, others))
            variation = Variation(column, values, held, [c.get(site, set()) for c in faulted], clock)
            if variation.spans or variation.shape or column.is_volatile or column.is_clocked:
                variations[site] = variation
    return Masks(variations)


def _columns(groups: Sequence[Sequence[Run]]) -> dict[Site, Column]:
    """Describe each column. An old value that differs between runs came from "before", and may be masked."""
    columns: dict[Site, Column] = {}
    olds: dict[Site, list[list[set[Cell]]]] = defaultdict(list)  # by group and run
    for runs in groups:
        for part, change in runs[0].state.changes.items():
            table, removed = change.table, [run.state.changes.get(part, change).removed for run in runs]
            for n, name in enumerate(table.columns):
                columns[Site(part, name)] = Column(n in table.volatile, n in table.clocked)
                by_run = [{row[n] for row in each.rows if n < len(row)} for each in removed]
                olds[Site(part, name)].append(by_run)
    for site, by_group in olds.items():
        seen = {cell for runs in by_group for cells in runs for cell in cells}
        anew = {cell for runs in by_group for cell in set.union(*runs) - set.intersection(*runs)}
        columns[site] = columns[site]._replace(unchanged=seen - anew)
    return columns


def _cells(run: Run) -> Mapping[Site, set[Cell]]:
    found = defaultdict(set)
    for part, change in run.state.changes.items():
        for row in (*change.removed.rows, *change.added.rows) if change.is_listed else ():
            for name, cell in zip(change.table.columns, row):
                found[Site(part, name)].add(cell)
    for outcome in filter(None, run.outcomes):
        for path, cell in replies.leaves(outcome.reading.value).items():
            found[_site_in_reply(path)].add(cell)
    return found


def _site_in_reply(path: replies.Path) -> Site:
    return Site(None, next((key for key in reversed(path) if isinstance(key, str)), ""))


def _names(cells: Iterable[Cell | Masked]) -> Iterator[str]:
    for cell in cells:
        if isinstance(cell, Masked):
            yield from (str(w.identity) for w in cell.words if isinstance(w, Token) and w.identity)


def _relinked(cell: Cell | Masked, link: Callable[[str], object]) -> Cell | Masked:
    if not isinstance(cell, Masked):
        return cell
    tokens = [word for word in cell.words if isinstance(word, Token) and word.identity]
    relinked: dict[object, Token] = {token: Token(token.stems, link(str(token.identity))) for token in tokens}
    return Masked(cell.type, tuple(relinked.get(word, word) for word in cell.words))


def stored_in(leaf: Cell | Masked | None) -> list[str]:
    """For a leaf from `reply_in`: where the state holds each of its tokens."""
    return list(_names([leaf] if leaf else []))
