"""Generated programs whose error handling depends on more than the line that failed, and sweeps to hold
the real one against: the full sweep, and rules that look like short cuts and lose findings."""

import ast
import textwrap
from contextlib import contextmanager
from unittest import mock

from effectgate.gates.targets import FaultRunner
from tests.support import SCHEMA

SETUP = [*SCHEMA, "CREATE TABLE audit (what)"]
STEPS = [
    "db.execute(TAKE)",
    "db.execute(NOTE)",
    "db.execute(\"INSERT INTO audit VALUES ('a')\")",
    "db.execute(\"INSERT INTO audit VALUES ('b') RETURNING what\").fetchall()",
    "db.execute(\"INSERT INTO audit VALUES ('c'), ('d') RETURNING what\")",
    "db.execute('INSERT INTO audit VALUES (zeroblob(30000))')",
    "db.executemany('INSERT INTO audit VALUES (?)', [[1], [2]])",
    "db.execute('SELECT * FROM stock').fetchall()",
    "rows = db.execute('SELECT * FROM sqlite_master'); rows.fetchone()",
    "db.execute('PRAGMA table_info(stock)').fetchall()",
]
BEGINNINGS = ["pass", "pass", "db.execute('BEGIN')", "db.execute('BEGIN IMMEDIATE')"]
# What the code does about an error that it takes for a special one, and about any other.
SPECIAL = [
    "db.commit(); return True",
    "db.rollback(); return True",
    "return False",
    "return tries > 0 and act(db, tries - 1)",
    "db.rollback(); return tries > 0 and act(db, tries - 1)",
]
USUAL = [
    "db.rollback(); raise",
    "db.rollback(); return False",
    "db.rollback(); db.execute('SELECT * FROM stock').fetchall(); return False",
    "db.rollback(); return stays_locked(db)",
]
TEMPLATE = """
class Scope:
    is_optional = False
    def __enter__(self): return self
    def __exit__(self, kind, *_): return self.is_optional and kind is sqlite3.OperationalError
def stays_locked(db):
    try: db.execute("SELECT * FROM stock").fetchall()
    except sqlite3.Error: return True
    return False
def act(db, tries=2):
    is_optional = False
    try:
        {begin}
        with Scope() as scope:
{steps}
        db.commit()
    except sqlite3.Error as error:
        if {is_special}:
            {special}
        {usual}
    return True
"""
# Each family: the line that marks one step as optional, and how the handler knows a special error.
FAMILIES = {
    "a local variable": ("is_optional = {}", ["is_optional"]),
    "a context manager's flag": ("scope.is_optional = {}", ["False"]),
    "the kind of error": (
        "pass",
        [f"{word!r} in str(error)" for word in ("locked", "I/O", "full", "inject")],
    ),
}


def generate(chance, family):
    """The code and its suite. Nothing says which programs are right: two sweeps must only agree."""
    mark, tests = FAMILIES[family]
    steps = [STEPS[0], *chance.sample(STEPS[1:], chance.randint(2, 3))]
    chance.shuffle(steps)
    optional = chance.randrange(1, len(steps))
    steps[optional : optional + 1] = mark.format(True), steps[optional], mark.format(False)
    if chance.random() < 0.2:
        steps.insert(chance.randrange(1, len(steps)), "db.commit()")
    parts = {"begin": BEGINNINGS, "is_special": tests, "special": SPECIAL, "usual": USUAL}
    parts = {name: chance.choice(choices) for name, choices in parts.items()}
    code = TEMPLATE.format(steps=textwrap.indent("\n".join(steps), " " * 12), **parts)
    pragmas = {"journal_mode": chance.choice(["DELETE", "DELETE", "WAL", "TRUNCATE"])}
    pragmas |= {"cache_size": 1} if chance.random() < 0.3 else {}
    connection = {"isolation_level": chance.choice(["", "", None]), "pragmas": pragmas}
    return code, {"setup": SETUP, "connection": connection}


@contextmanager
def every_trial(unless=lambda runner, fault: False):
    """Run each fault at each statement, held and not, in a process of its own from the start."""

    def is_needed(runner, fault):
        kind, statement, held = fault
        is_aimed = kind.can_hit(statement) if kind.can_be_held else kind.aims_at(statement) and not held
        return is_aimed and not unless(runner, fault)

    nothing = lambda *_: None  # noqa: E731
    with (
        mock.patch.multiple(FaultRunner, _is_needed=is_needed, _branch=nothing, _kill_in_the_plan=nothing),
        mock.patch("effectgate.gates.targets._stands_for", nothing),
        mock.patch("effectgate.gates.sweep._is_in_question", lambda *_: True),
    ):
        yield


def one_trial_for_the_same_blocks(source):
    """A tempting rule: skip a statement if an earlier one lay in the same blocks, with as much written."""
    blocks = [node for node in ast.walk(ast.parse(source)) if isinstance(node, (ast.Try, ast.With))]

    def surroundings(runner, statement):
        line = int(statement.place.lines[0].rpartition(":")[2])
        earlier = [each for each in runner.planned.values() if each.number < statement.number]
        around = [block.lineno for block in blocks if block.lineno <= line <= block.end_lineno]
        return around, any(each.writes for each in earlier), sum(bool(each.commits) for each in earlier)

    def skips(runner, fault):
        earlier = [
            s for s in runner.planned.values() if s.number < fault.target.number and fault.kind.aims_at(s)
        ]
        return surroundings(runner, fault.target) in [surroundings(runner, each) for each in earlier]

    return every_trial(unless=skips)


def only_locks_and_kills(_):
    """Another: every error takes the same path as a lock does."""
    return every_trial(unless=lambda _, fault: fault.kind.column not in ("lock", "kill"))
