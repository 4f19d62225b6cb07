"""Which names say that their value is a secret, and where a text such as SQL or a URL gives a name."""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from effectgate.model.state import CUT, decode

# Each is matched against the name's words, in lower case and joined by "_".
SAYS_SO = re.compile(
    r"pass_?(word|wd|phrase)|secret(?!ar)|token(?!iz)|credential"
    r"|(api|access|auth|private|session|signing|encryption|license|master)_?key"
    r"|(^|_)(pass|pwd|cookie|authorization|sessionid)$"
)
# If a name ends in one of these, its value only describes a secret, as in token_type or PASSWORD_FILE.
ONLY_ABOUT_ONE = "at id ids type kind name field scope status path file dir".split()
WORKING_DIRECTORY = "PWD"
STEMS = ("pass", "pwd", "secret", "token", "credential", "key", "cookie", "authorization", "sessionid")
# A literal of SQL, Python or JSON. It has no closing mark if the text was shortened inside it.
END = re.escape(CUT) + "$"
QUOTED = rf"""[xXb]?'[^']*?(?:''[^']*?)*(?:'(?!')|{END})|"[^"\\]*?(?:\\.[^"\\]*?)*(?:"|{END})"""
NAME = r"""(?<![\w-])(?:(?P<within>\w+)["`\]]?\.["`\[]?)?(?P<name>[\w-]+)["'`\]]?"""
IS = r"\s*(?:[:=]|[=!]=|<>|(?:IS|LIKE|IN)\b)\s*"
# token = 'abc', "token": "abc", and token IN ('abc', 'def')
BEFORE_LITERALS = re.compile(rf"(?si){NAME}(?={IS}(?P<literals>{QUOTED}|[(\[]\s*(?:(?:{QUOTED})[,\s]*)+))")
# ?token=abc, --token abc, and a cookie
IN_A_QUERY = re.compile(r"""(?:^|[?&#]|; |(--))([\w.%\[\]-]+)(?(1)[= ]|=)([^\s&;#'"]+)""")
# A part of a multipart body, and an input of an HTML form
IN_A_FORM = re.compile(r'\bname="([^"]+)"(?:\r\n\r\n(.*?)\r\n--|[^<>]*? value="([^"]*))', re.DOTALL)
IN_A_URL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
INSERT = re.compile(r"(?is)\bINTO\s+(?:\S+\.)?([^\s(]+)\s*(?:\(([^()]*)\))?\s*(?:VALUES\s*\(|SELECT\b)")
MAX_HEAD_LENGTH = 2000  # of an INSERT, up to its values
SQL_PIECE = re.compile(rf"(?s){QUOTED}|[(),]")

Columns = Mapping[str, Sequence[str]]  # by table
Named = tuple[str, str, str]  # a name, that of the table or field which holds it, and its value


def may_have_one(text: str) -> bool:
    """A quick check for a long text. Every secret's name holds one of the STEMS."""
    return any(map(text.lower().__contains__, STEMS))


@functools.lru_cache(maxsize=2**12)
def is_secret(name: str, within: str = "") -> bool:
    """`within` is the table or field that holds the name. It decides for a bare "key" or "value"."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or words[-1] in ONLY_ABOUT_ONE or name == WORKING_DIRECTORY:
        return False
    if words in (["key"], ["value"]):
        return is_secret(within)
    # A variable STRIPE_KEY holds a secret, and a column sort_key does not.
    return bool(SAYS_SO.search("_".join(words))) or name.endswith("_KEY")


def named_in(text: str, columns: Columns) -> Iterator[Named]:
    """The named values in a text. Values with an ordinary name may be left out."""
    yield from _inserted_by(text, columns)
    yield from (("password", "", unquote(value)) for value in IN_A_URL.findall(text))
    if not may_have_one(text):
        return
    for found in BEFORE_LITERALS.finditer(text):
        for literal in re.findall(f"(?s){QUOTED}", found["literals"]):
            yield found["name"], found["within"] or "", _value_of(literal)
    yield from ((name, "", unquote_plus(value)) for _, name, value in IN_A_QUERY.findall(text))
    yield from ((name, "", part or value) for name, part, value in IN_A_FORM.findall(text))


def _inserted_by(sql: str, columns: Columns) -> Iterator[Named]:
    """The values of an INSERT. They are needed since a row that is rolled back shows in no state."""
    if not (found := INSERT.search(sql, 0, MAX_HEAD_LENGTH)):
        return
    table, *listed = (name.strip(" \t\n\"'`[]") for name in [found[1], *(found[2] or "").split(",")])
    names, index, depth = listed if found[2] else columns.get(table, ()), 0, 1
    for piece in SQL_PIECE.findall(sql, found.end()):
        if piece in "()":
            depth += 1 if piece == "(" else -1
            index *= depth > 0  # the next row starts over
        elif piece == ",":
            index += depth == 1
        elif depth > 0 and index < len(names):
            yield names[index], table, _value_of(piece)


def _value_of(literal: str) -> str:
    mark = literal.lstrip("xXb")[0]
    prefix, _, inside = literal.partition(mark)
    inside = inside.removesuffix(CUT) if inside.endswith(CUT) else inside[:-1]
    with suppress(ValueError):
        if prefix in ("x", "X"):
            return decode(bytes.fromhex(inside))
        if mark == '"':
            return str(json.loads(f'"{inside}"'))
    return inside.replace("''", "'")
