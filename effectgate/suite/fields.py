"""Read a JSON file, and check its values one by one with errors that point to them."""

import json
from collections.abc import Collection
from difflib import get_close_matches
from typing import NoReturn

from effectgate.model import case, errors
from effectgate.model.state import shortened

FORMAT = 1  # of a suite, and of a known file
MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
Keys = Collection[str]


class Field:
    """A value in the file, and the words that point the user to it."""

    def __init__(self, value: case.Json, file: str, path: str = "") -> None:
        self.value, self.file, self.path = value, file, path

    def __str__(self) -> str:
        return f"{self.file}: {self.path}" if self.path else self.file

    def refuse(self, problem: str) -> NoReturn:
        raise errors.CannotRun(f"{self}: {problem}")

    def expect(self, holds: object, wanted: str) -> None:
        if not holds:
            self.refuse(f"must be {wanted}, not {shortened(json.dumps(self.value), 60)}")

    def get(self, key: str, default: case.Json = None) -> "Field":
        return Field(self.value.get(key, default), self.file, f"{self.path}.{key}" if self.path else key)

    def mapping(self, allowed: Keys | None = None, required: Keys = ()) -> dict[str, case.Json]:
        self.expect(isinstance(self.value, dict), "an object in { }")
        for key in self.value:
            if allowed is not None and key not in allowed:
                self.refuse(f"unknown key {key!r}; {suggest(key, allowed)}")
        for key in required:
            if key not in self.value:
                self.refuse(f"the key {key!r} is missing; add it")
        return dict(self.value)

    def check_format(self) -> None:
        version = self.get("format", FORMAT)
        version.expect(type(version.value) is int and version.value >= 1, f"the number {FORMAT}")
        if version.value > FORMAT:
            version.refuse(f"format {version.value} is newer than format {FORMAT}; upgrade effectgate")

    def array(self) -> list["Field"]:
        self.expect(isinstance(self.value, list), "an array in [ ]")
        return [Field(item, self.file, f"{self.path}[{n}]") for n, item in enumerate(self.value)]

    def text(self) -> str:
        self.expect(isinstance(self.value, str) and self.value, "a string that is not empty")
        return str(self.value)

    def name(self) -> str:
        """Text that SQLite and the file system can take."""
        whole = not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in self.text())
        self.expect(whole, "text without NUL or half a surrogate pair")
        return self.text()

    def flag(self) -> bool:
        self.expect(isinstance(self.value, bool), "true or false")
        return bool(self.value)

    def choice(self, *choices: case.Json) -> case.Json:
        self.expect(self.value in choices, " or ".join(map(json.dumps, choices)))
        return self.value


def suggest(word: str, choices: Collection[str]) -> str:
    close = get_close_matches(word, list(choices), 1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(list(choices)[:20])}" if choices else "there is none"


def read_bytes(path: str, label: str, limit: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise errors.CannotRun(f"{label}: cannot be read: {error.strerror}; check the path") from None


def read_json(path: str, label: str) -> case.Json:
    def unique(pairs: list[tuple[str, case.Json]]) -> dict[str, case.Json]:
        found: dict[str, case.Json] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key!r} is repeated in one object; keep one")
            found[key] = value
        return found

    def not_a_number(word: str) -> NoReturn:
        raise ValueError(f"{word} is not JSON; write a number or null")

    data = read_bytes(path, label, MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError("larger than 64 MiB; split the suite, or move rows to a setup file")
        value = json.loads(data, object_pairs_hook=unique, parse_constant=not_a_number)
        level = [value]
        for _ in range(MAX_DEPTH):
            holders = [each for each in level if isinstance(each, (dict, list))]
            level = [item for h in holders for item in (h.values() if isinstance(h, dict) else h)]
        if any(isinstance(item, (dict, list)) for item in level):
            raise RecursionError
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        remedy = "JSON takes straight double quotes, and no comments or trailing commas"
        if error.doc[error.pos :].startswith(("<<<<<<<", "=======")) or not error.doc.strip():
            remedy = "finish the merge" if error.doc.strip() else "the file is empty, so restore or delete it"
        raise errors.CannotRun(f"{label}: {place}: {error.msg}; {remedy}") from None
    except UnicodeDecodeError as error:
        raise not_unicode(label, error) from None
    except RecursionError:
        raise errors.CannotRun(f"{label}: nested more than {MAX_DEPTH} deep; flatten it") from None
    except ValueError as error:
        raise errors.CannotRun(f"{label}: {error}") from None
    return value


def not_unicode(label: str, error: UnicodeDecodeError) -> errors.CannotRun:
    line = error.object.count(b"\n", 0, error.start) + 1
    return errors.CannotRun(f"{label}: line {line} is not valid {error.encoding}; save the file as UTF-8")
