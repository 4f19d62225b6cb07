"""How the words of one column vary between runs that should be equal: which are times, and which tokens."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from typing import NamedTuple

from effectgate.state.values import Cell
from effectgate.state.words import Clock, is_number, words_of

MIN_TOKEN_LENGTH = 6
LENGTH_SLACK = 2  # a random number has fewer digits now and then, in any base
MIN_LINKED_DIGITS = 8  # shorter numbers in a volatile column may be equal by chance
# Each alphabet of letters, after the narrower one that it includes.
ALPHABETS = (("[a-f]", "[g-z]"), ("[A-F]", "[G-Z]"))
STEM = re.compile(r"(?<![^\W_])(?![a-fA-F]+(?![^\W_]))[^\W\d_]{3,}(?![^\W_])")

Cells = Set[Cell]  # of one column, in one run


class Time(NamedTuple):
    span: int  # which of the learned ones, or -1 for the current time


class Token(NamedTuple):
    stems: tuple[str, ...] = ()  # its fixed parts, such as "ord" and "png" in ord_8f3k2a.png
    identity: object = None  # equal for the same token in two places; None if that means nothing


class Masked(NamedTuple):
    """A cell, some of whose words vary."""

    type: str
    words: tuple[str | Time | Token, ...]


class Shape(NamedTuple):
    """What the tokens of a column look like."""

    lengths: frozenset[int]
    foreign: re.Pattern[str]  # a letter that none of them could hold
    numbers: frozenset[bool]  # for those that are numbers: whether they are whole

    @classmethod
    def of(cls, samples: Collection[str]) -> "Shape":
        text = "".join(samples)
        unseen = [
            letters
            for narrow, wide in ALPHABETS
            for letters, signs in ((narrow, f"{narrow}|{wide}"), (wide, wide))
            if not re.search(signs, text)
        ]
        numbers = frozenset("." not in word for word in samples if is_number(word))
        return cls(frozenset(map(len, samples)), re.compile("|".join(unseen) or "(?!)"), numbers)

    def fits(self, word: str, exactly: bool) -> bool:
        if len(word) < MIN_TOKEN_LENGTH - LENGTH_SLACK or len(set(filter(str.isalnum, word))) < 2:
            return False  # 0, -1, a status code or a row of zeros
        if is_number(word) and ("." not in word) in self.numbers and not exactly:
            return True
        slack = 0 if exactly or _is_plain(word) else LENGTH_SLACK
        return any(abs(len(word) - n) <= slack for n in self.lengths) and not self.foreign.search(word)


def _is_plain(word: str) -> bool:
    return word.isalpha() and (word[1:].islower() or word.isupper())


class Column(NamedTuple):
    """What is known of a column, or of one key of the reply, before anything is learned."""

    is_volatile: bool = False
    is_clocked: bool = False
    unchanged: Cells = frozenset()  # its values at the start, in the rows that the call changed


class Variation:
    def __init__(
        self,
        column: Column,
        groups: Sequence[Sequence[Cells]],
        held: Set[str],
        others: Iterable[Cells],
        clock: Clock,
    ) -> None:
        """Learn from this column's cells. The arguments are otherwise those of `masks.learn`."""
        self.column, self.clock, self.is_blurred = column, clock, False
        self.holds_blobs = any(cell.type == "blob" for runs in groups for cells in runs for cell in cells)
        self.held, self.replaced = held, _words(column.unchanged)
        self.spans: list[tuple[float, float]] = []
        self.stems: set[str] = set()
        agreed, varying, samples = set[str](), set[str](), list[Counter[str]]()
        for runs in groups:
            words = [_words(cells) - self.replaced for cells in runs]
            common = set.intersection(*words)
            # In a volatile column, an id or a time may vary where no clean run shows it.
            fixed = {word for word in common if not (column.is_volatile and re.search(r"\d", word))}
            fresh = [{word for word in some - fixed if word not in held} for some in words]
            agreed |= fixed if len(runs) > 1 else set()
            varying = varying.union(*fresh)
            samples.append(self._learn_from(fresh, common))
        self.spans = _merged(self.spans)

        # Chance does not give a word such as "pending" twice.
        plain = Counter(word for cells in others for word in _words(cells) if _is_plain(word))
        plain.update(word for counts in samples for word in counts.elements() if _is_plain(word))
        self.fixed = (agreed - varying) | {word for word, count in plain.items() if count > 1}
        tokens = {word for counts in samples for word in counts} - self.fixed
        self.shape = Shape.of(tokens) if tokens else None
        # A token that two runs share follows the clock or the import, so two callers may share it too.
        self.is_linked = not any(
            1 < counts[word] < len(runs) for counts, runs in zip(samples, groups) for word in counts
        )
        self.is_blurred = column.is_volatile and any(
            len({frozenset(unlinked(self.mask(cell)) for cell in cells) for cells in runs}) > 1
            for runs in groups
        )

    def _learn_from(self, fresh: Sequence[set[str]], common: Set[str]) -> Counter[str]:
        """Note the times among one group's words. The result counts the runs that hold each token."""
        length = self.clock.now - self.clock.began
        moments = {word: moment for some in fresh for word in some if (moment := self.clock.moment_of(word))}
        reach = {w: length + (1 if w in common else moment.resolution) for w, moment in moments.items()}
        times: set[str] = set()
        for low, high in _merged((m.seconds - reach[w], m.seconds + reach[w]) for w, m in moments.items()):
            within = {word for word, moment in moments.items() if low <= moment.seconds <= high}
            if all(within & some for some in fresh):  # or else it is a random number that looks like a time
                self.spans.append((low, high))
                times |= within
        tokens = [{word for word in some - times if self._may_be_token(word)} for some in fresh]
        if self.holds_blobs and not _differ_throughout(tokens):
            return Counter()
        if len(tokens) > 1:
            self.stems |= set.intersection(*(set(STEM.findall(" ".join(some))) for some in tokens))
        return Counter(word for some in tokens for word in some)

    def _may_be_token(self, word: str) -> bool:
        if is_number(word):  # one that replaces a number of the start's may be a balance
            return len(word) >= MIN_TOKEN_LENGTH and not any(map(is_number, self.replaced))
        return len(word) >= MIN_TOKEN_LENGTH and not self.clock.moment_of(word)

    @property
    def masks_anything(self) -> bool:
        return bool(self.spans or self.shape or self.column.is_volatile or self.column.is_clocked)

    def mask(self, cell: Cell) -> Cell | Masked:
        if cell in self.column.unchanged:
            return cell
        if self.is_blurred:
            return cell.blurred()
        words = words_of(cell)
        return Masked(cell.type, tuple(map(self._mask_word, words))) if words else cell

    def _mask_word(self, word: str) -> str | Time | Token:
        moment, number = self.clock.moment_of(word), is_number(word)
        if word not in self.held and word not in self.replaced:
            if moment and self.column.is_clocked and self.clock.is_current(word):
                return Time(-1)
            for n, (low, high) in enumerate(self.spans):
                if moment and low <= moment.seconds <= high:
                    return Time(n)
            if self.shape and word not in self.fixed and (number or not moment):
                if self.shape.fits(word, exactly=self.holds_blobs):
                    return self._token(word)
        if not self.column.is_volatile or (moment and (self.spans or not number)):
            return word
        if number:
            return self._token(word) if len(word) >= MIN_LINKED_DIGITS else Token()
        return re.sub(r"\d+", "0", word)

    def _token(self, word: str) -> Token:
        is_measure = is_number(word) and "." in word
        # Django stores a UUID without the dashes that its reply has.
        identity = "".join(filter(str.isalnum, word.lower())) if self.is_linked and not is_measure else None
        return Token(tuple(stem for stem in STEM.findall(word) if stem in self.stems), identity)


def unlinked(cell: Cell | Masked) -> Cell | Masked:
    if not isinstance(cell, Masked):
        return cell
    return Masked(cell.type, tuple(Token(w.stems) if isinstance(w, Token) else w for w in cell.words))


def _words(cells: Cells) -> set[str]:
    return {word for cell in cells for word in words_of(cell)}


def _merged(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            low, high = merged[-1][0], max(high, merged.pop()[1])
        merged.append((low, high))
    return merged


def _differ_throughout(tokens: Sequence[set[str]]) -> bool:
    """A blob that differs in only a few bytes is data with a time in it, such as a pickle."""
    firsts = {min(some) for some in tokens if some}
    one, other = min(firsts, default=""), max(firsts, default="")
    return 2 * sum(a != b for a, b in zip(one, other)) >= len(one)
