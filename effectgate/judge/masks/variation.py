"""How the words of one column vary between runs that should be equal: which are times, and which tokens."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from itertools import count, takewhile
from operator import eq
from typing import NamedTuple, TypeVar

from effectgate.model.state import Cell
from effectgate.model.words import Clock, is_number, words_in, words_of

MIN_TOKEN_LENGTH = 6
MIN_FITTING_LENGTH = 4
MAX_LENGTH_SLACK = 3  # a random number has fewer digits now and then, in any base
MIN_LINKED_DIGITS = 8  # shorter numbers in a volatile column may be equal by chance
MIN_SIGNATURE_LENGTH = 40  # a text that differs in this much is a token, whatever else it holds
ENCODED = re.compile(r"[0-9A-Za-z]{20}")
# A token may hold the letters of a key only if some sample holds a letter of its value.
ALPHABETS = {"[a-f]": "[a-z]", "[g-z]": "[g-z]", "[A-F]": "[A-Z]", "[G-Z]": "[G-Z]"}
STRAY_EVERY = 20  # one unseen letter is allowed in this many, since samples don't show a whole alphabet
MAX_TOKENS_FOR_SHORT_STEMS = 4  # with more tokens, two runs may share a short stem by chance

Item = TypeVar("Item")
Cells = Set[Cell]  # of one column, in one run
Runs = Sequence[Cells]
Stem = tuple[int, str]  # a part of a token, and its place from the left or, if negative, from the right
Span = tuple[float, float]  # of seconds since 1970


class Time(NamedTuple):
    span: int  # which of the learned ones, or -1 for the current time


class Token(NamedTuple):
    stems: tuple[Stem, ...] = ()  # its fixed parts, such as INV, 7 and pdf in INV-7-8f3k2a.pdf
    identity: object = None  # equal for the same token in two places; None if that means nothing


class Masked(NamedTuple):  # a cell, some of whose words vary
    type: str
    words: tuple[str | Time | Token, ...]


class Shape(NamedTuple):  # what the tokens of a column look like
    lengths: frozenset[int]
    foreign: re.Pattern[str]  # matches a letter that these tokens can't hold
    numbers: frozenset[bool]  # for those that are numbers: whether they are whole

    @classmethod
    def of(cls, samples: Collection[str]) -> "Shape":
        text = "".join(samples)
        unseen = [letters for letters, evidence in ALPHABETS.items() if not re.search(evidence, text)]
        numbers = frozenset("." not in word for word in samples if is_number(word))
        return cls(frozenset(map(len, samples)), re.compile("|".join(unseen) or "(?!)"), numbers)

    def fits(self, word: str, exactly: bool) -> bool:
        if len(word) < MIN_FITTING_LENGTH or len(set(filter(str.isalnum, word))) < 2:
            return False  # 0, -1, a status code or a row of zeros
        if is_number(word) and ("." not in word) in self.numbers and not exactly:
            return True
        strays = len(self.foreign.findall(word))
        slack = 0 if exactly or is_plain(word) else min(len(word) // 3, MAX_LENGTH_SLACK)
        return any(abs(len(word) - n) <= slack for n in self.lengths) and strays <= len(word) // STRAY_EVERY


def is_plain(word: str) -> bool:
    return word.isalpha() and (word[1:].islower() or word.isupper())


class Column(NamedTuple):  # what is known of a column, or of one key of the reply, before anything is learned
    is_volatile: bool = False
    is_clocked: bool = False
    unchanged: Cells = frozenset()  # its values at the start, in the rows that the call changed


class Lesson(NamedTuple):  # what one group of runs shows of a column
    agreed: Set[str]  # words that every run has
    varying: Set[str]
    spans: Sequence[Span]  # within which the varying times lie
    tokens: Sequence[Set[str]]  # by run

    @property
    def shared(self) -> set[str]:
        """Tokens that two runs have, but not all."""
        counts = Counter(word for some in self.tokens for word in some)
        return {word for word, runs in counts.items() if 1 < runs < len(self.tokens)}


class Variation:
    def __init__(self, column: Column, groups: Sequence[Runs], held: Set[str], others: Runs, clock: Clock):
        """Learn from this column's cells. The other arguments are those of `learn_masks`."""
        self.column, self.clock, self.held, self.replaced = column, clock, held, words_in(column.unchanged)
        self.holds_blobs = any(cell.type == "blob" for runs in groups for cells in runs for cell in cells)
        lessons = list(map(self._lesson, groups))
        self.spans = _merged(span for lesson in lessons for span in lesson.spans)
        self.stems = self._fixed_stems(lessons)

        shared = _union(lesson.shared for lesson in lessons)
        # A plain word that occurs twice, such as "pending", is not random.
        under_faults = Counter(word for cells in others for word in words_in(cells))
        self.fixed = set(filter(is_plain, shared | {word for word, n in under_faults.items() if n > 1}))
        self.fixed |= _union(each.agreed for each in lessons) - _union(each.varying for each in lessons)
        tokens = _union(some for lesson in lessons for some in lesson.tokens) - self.fixed
        self.shape = Shape.of(tokens) if tokens else None
        # A token that two runs share comes from the clock or the import, so two callers may share it too.
        self.is_linked = not shared

        self.is_blurred = False
        if column.is_volatile:  # the suite says that it varies, so what still differs is masked whole
            masked = [{frozenset(unlinked(self.mask(c)) for c in cells) for cells in runs} for runs in groups]
            self.is_blurred = any(len(kinds) > 1 for kinds in masked)

    def _lesson(self, runs: Sequence[Cells]) -> Lesson:
        words = [{w for w in words_in(cells) if not self._is_of_the_start(w)} for cells in runs]
        common = set.intersection(*words)
        # In a volatile column, an id or a time may vary where no clean run shows it.
        agreed = {word for word in common if not (self.column.is_volatile and re.search(r"\d", word))}
        fresh = [some - agreed for some in words]
        spans, times = self._times_among(fresh, common)
        tokens = [set(filter(self._may_be_token, some - times)) for some in fresh]
        if _is_encoded_data(tokens, self.holds_blobs):
            tokens = []
        return Lesson(agreed if len(runs) > 1 else set(), _union(fresh), spans, tokens)

    def _times_among(self, fresh: Sequence[Set[str]], common: Set[str]) -> tuple[list[Span], set[str]]:
        length = self.clock.now - self.clock.began
        moments = {word: moment for word in _union(fresh) if (moment := self.clock.moment_of(word))}
        # A date that was seen to tick has moved by a whole day.
        reach = {word: length + 1 + m.resolution * (word not in common) for word, m in moments.items()}
        spans, times = [], set[str]()
        for low, high in _merged((m.seconds - reach[w], m.seconds + reach[w]) for w, m in moments.items()):
            within = {word for word, moment in moments.items() if low <= moment.seconds <= high}
            if all(within & some for some in fresh):  # or else it is a random number that looks like a time
                spans.append((low, high))
                times |= within
        return spans, times

    def _fixed_stems(self, lessons: Sequence[Lesson]) -> set[Stem]:
        fixed, varying = set[Stem](), set[Stem]()
        for lesson in lessons:
            by_run = [_union(map(_stems, some)) for some in lesson.tokens]
            if len(by_run) > 1:
                common, few = set.intersection(*by_run), len(lesson.tokens[0]) <= MAX_TOKENS_FOR_SHORT_STEMS
                fixed |= {stem for stem in common if few or len(stem[1]) > 2}
                varying |= _union(by_run) - common
        return {stem for stem in fixed - varying if not (self.column.is_volatile and stem[1].isdigit())}

    def _is_of_the_start(self, word: str) -> bool:
        return word in self.held or word in self.replaced

    def _may_be_token(self, word: str) -> bool:
        if is_number(word):  # a number that replaces one of the start's may be a balance
            return len(word) >= MIN_TOKEN_LENGTH and not any(map(is_number, self.replaced))
        return len(word) >= MIN_TOKEN_LENGTH and not self.clock.moment_of(word)

    def mask(self, cell: Cell) -> Cell | Masked:
        if cell in self.column.unchanged:
            return cell
        if self.is_blurred:
            return cell.blurred()
        words = words_of(cell)
        return Masked(cell.type, tuple(map(self.mask_word, words))) if words else cell

    def mask_word(self, word: str) -> str | Time | Token:
        moment, number = self.clock.moment_of(word), is_number(word)
        if not self._is_of_the_start(word):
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
        return Token(tuple(sorted(_stems(word) & self.stems)), identity)


def unlinked(cell: Cell | Masked) -> Cell | Masked:
    if not isinstance(cell, Masked):
        return cell
    return Masked(cell.type, tuple(Token(w.stems) if isinstance(w, Token) else w for w in cell.words))


def _stems(word: str) -> set[Stem]:
    """The parts at either end that are all letters or all digits, such as INV and pdf."""
    parts = re.split(r"[\W_]", word)
    if len(parts) == 1 or is_number(word):
        return set()
    ends = (zip(count(), parts), zip(count(-1, -1), reversed(parts)))
    tidy = (takewhile(lambda s: s[1].isalpha() or s[1].isdigit() or not s[1], end) for end in ends)
    return {stem for stems in tidy for stem in stems if stem[1]}


def _union(sets: Iterable[Set[Item]]) -> set[Item]:
    return set[Item]().union(*sets)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            low, high = merged[-1][0], max(high, merged.pop()[1])
        merged.append((low, high))
    return merged


def _is_encoded_data(tokens: Sequence[Set[str]], are_blobs: bool) -> bool:
    """Whether this is data with a time inside, such as a pickle. A mask would hide the rest of the data."""
    longest = sorted({max(some, key=lambda word: (len(word), word)) for some in tokens if some})
    if len(longest) < 2:
        return are_blobs
    one, other = longest[0], longest[-1]
    if are_blobs:
        return 2 * sum(a != b for a, b in zip(one, other)) < len(one)
    start, end = (len(list(takewhile(bool, map(eq, one[::step], other[::step])))) for step in (1, -1))
    fixed = f"{one[:start]} {one[len(one) - end :]}"
    return len(one) - start - end < MIN_SIGNATURE_LENGTH and ENCODED.search(fixed) is not None
