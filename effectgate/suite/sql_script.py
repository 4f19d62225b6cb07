"""Split SQL text into the statements that a setup runs."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from effectgate.model import errors, program

COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
QUOTED = r"""'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?"""
SEMICOLON_OR_WHAT_HIDES_ONE = re.compile(f";|{QUOTED}|{COMMENT}", re.DOTALL)
BEFORE_THE_FIRST_WORD = re.compile(rf"(?:\s+|{COMMENT})*", re.DOTALL)
INSIDE_A_TRIGGER = "CREATE TRIGGER;"
# As the shell's .schema prints them. SQLite makes these tables by itself, and won't let a script do it.
INTERNAL_TABLE = re.compile(r"CREATE TABLE sqlite_(sequence|stat\d)\(")
QUOTED_TABLE = re.compile(r"""^CREATE TABLE (?:IF NOT EXISTS )?['"](.*?)['"]\(""")


def script_of(statements: Iterable[tuple[str, str]]) -> program.Script:
    """The statements to run, each with its place."""
    statements = list(statements)
    for place, sql in statements:
        if sql.startswith("."):
            remedy = 'remove it, or build the database with the shell and name that file as "setup"'
            word = sql.split()[0][:40]
            raise errors.CannotRun(f"{place}: {word} is a command of the sqlite3 shell, not SQL; {remedy}")
    shadows = {name for _, sql in statements if sql.startswith("CREATE VIRTUAL") for name in _shadows(sql)}
    users = [(place, sql) for place, sql in statements if not INTERNAL_TABLE.match(sql)]
    return program.Script(tuple(each for each in users if shadows.isdisjoint(QUOTED_TABLE.findall(each[1]))))


def _shadows(create_virtual_table: str) -> list[str]:
    """The ordinary tables in which a virtual one keeps its rows."""
    with closing(sqlite3.connect(":memory:")) as scratch:
        with suppress(sqlite3.Error):  # the setup will report it
            scratch.execute(create_virtual_table)
        return [name for (name,) in scratch.execute("SELECT name FROM sqlite_master WHERE rootpage")]


def split(text: str) -> Iterator[tuple[int, str]]:
    """Each statement from its first word, and that word's line."""
    start, line = 0, 1
    for end in (*_ends_of_statements(text), len(text)):
        before = BEFORE_THE_FIRST_WORD.match(text, start, end)
        assert before
        yield line + before[0].count("\n"), text[before.end() : end]
        start, line = end, line + text.count("\n", start, end)


def _ends_of_statements(text: str) -> Iterator[int]:
    """Give SQLite each piece between two semicolons only once, or the time would be quadratic."""
    start, context = 0, ""
    for found in SEMICOLON_OR_WHAT_HIDES_ONE.finditer(text):
        if found[0] == ";":
            is_complete = sqlite3.complete_statement(context + text[start : found.end()])
            start, context = found.end(), "" if is_complete else INSIDE_A_TRIGGER
            if is_complete:
                yield start
