"""Small programs, put together from parts whose right answer is known."""

import random
import textwrap
from typing import NamedTuple

from tests.support import ProjectTest

SETUP = [
    "CREATE TABLE stock (quantity, expires)",
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, ref)",
    "CREATE TABLE items (ref)",
    "INSERT INTO stock VALUES (10, 0)",
]
TEMPLATE = """
import collections, datetime, json, random, secrets, uuid
Result = collections.namedtuple("Result", "success id")
class Response:
    def __init__(self, status, body):
        self.status_code, self.headers, self.content = status, {{}}, json.dumps(body, default=repr).encode()
def make(): return {value}
def read(db): return db.execute("SELECT quantity, expires FROM stock").fetchall()[0]
def take(db, seen): db.execute({take})
def order(db, ref): return db.execute("INSERT INTO orders (ref) VALUES (?)", [ref]).lastrowid
def item(db, ref): db.execute("INSERT INTO items VALUES (?)", [ref])
def work(db, ref):
{commits}
def good(id, ref): return {good}
def bad(): return {bad}
def succeeded(reply): return {succeeded}
def act(db):
    ref = make()
{on_error}
"""

TOKENS = ["str(uuid.uuid4())", "secrets.token_hex(8)", "secrets.token_urlsafe(12)", "os.urandom(12)"]
TOKENS += ["random.getrandbits(62)", "'ord_' + uuid.uuid4().hex", "json.dumps({'key': secrets.token_hex(6)})"]
VALUES = [*TOKENS, "'plain'", "time.time()", "str(datetime.datetime.now() + datetime.timedelta(30))"]
VALUES += ["json.dumps({'at': time.time(), 'tags': ['a']})"]
# For these the gate waits until the clock ticks.
SLOW_VALUES = ["int(time.time())", "time.strftime('%Y-%m-%d %H:%M:%S')", "time.strftime('INV-%Y%m%d-%H%M%S')"]
TAKES = [
    "'UPDATE stock SET quantity = ?', [seen[0] - 1]",
    "'UPDATE stock SET expires = ?', [max(seen[1], time.time()) + 86400]",
]

RIGHT_COMMITS = [
    """
    with db:
        db.execute("BEGIN IMMEDIATE"); take(db, read(db)); item(db, ref)
        return order(db, ref)
    """,
    """
    db.execute("BEGIN")
    try:
        take(db, read(db)); id = order(db, ref); item(db, ref); db.execute("COMMIT")
    except BaseException:
        db.rollback(); raise
    return id
    """,
    """
    with db:
        order(db, ref); take(db, read(db)); item(db, ref)
    return db.execute("SELECT last_insert_rowid()").fetchone()[0]
    """,
]
WRONG_COMMITS = [
    """
    with db: db.execute("BEGIN IMMEDIATE"); take(db, read(db))  # commits early
    with db: item(db, ref); return order(db, ref)
    """,
    """
    db.execute("BEGIN IMMEDIATE"); take(db, read(db)); id = order(db, ref); item(db, ref)
    db.commit()  # nothing rolls back
    return id
    """,
    """
    with db: id = order(db, ref); take(db, read(db)); item(db, ref)
    read(db)  # can fail after the commit
    return id
    """,
    """
    seen = read(db)  # outside the lock
    with db: take(db, seen); item(db, ref); return order(db, ref)
    """,
    """
    with db: id = order(db, "pending"); take(db, read(db)); item(db, ref)
    try:
        with db: db.execute("UPDATE orders SET ref = ? WHERE id = ?", [ref, id])
    except sqlite3.Error: pass  # the placeholder stays
    return id
    """,
]
ORPHAN = """
    with db:
        id = order(db, ref); take(db, read(db))
        try: item(db, ref)
        except sqlite3.Error:
            if not db.in_transaction: raise
            item(db, make())  # belongs to no order
    return id
"""

RAISE = "return good(work(db, ref), ref)"
REFUSE = """
    try: return good(work(db, ref), ref)
    except sqlite3.Error: return bad()
"""
RETRY = """
    for wait in (5, 10, None):
        try: return good(work(db, ref), ref)
        except sqlite3.OperationalError:
            if wait is None: raise
            time.sleep(wait); ref = make()
"""
SWALLOW = """
    try: id = work(db, ref)
    except sqlite3.Error: id = None
    return good(id, ref)
"""
STALE_TOKEN = """
    try: return good(work(db, ref), ref)
    except sqlite3.Error: return good(work(db, make()), ref)
"""


class Reply(NamedTuple):
    good: str
    bad: str
    succeeded: str
    is_clear: bool = True  # the table of claims reads `bad` as a failure


REPLIES = [
    Reply("True", "False", "reply"),
    Reply("None", "'busy'", "reply is None", is_clear=False),
    Reply("id or 1", "None", "reply is not None"),
    Reply("ref", "'error'", "reply != 'error'", is_clear=False),
    Reply("f'Order {id} saved'", "'Not saved'", "reply.startswith('Order')", is_clear=False),
    Reply("{'ok': True, 'id': id, 'ref': ref}", "{'ok': False}", "reply['ok']"),
    Reply("{'status': 'saved', 'id': id}", "{'status': 'busy'}", "reply['status'] == 'saved'"),
    Reply("{'id': id, 'ref': ref}", "{'error': 'busy'}", "'id' in reply"),
    Reply("(True, id)", "(False, 'busy')", "reply[0]"),
    Reply("Result(True, id)", "Result(False, None)", "reply.success"),
    Reply("Response(201, {'id': id})", "Response(503, {})", "reply.status_code == 201"),
    Reply("sys.exit(0)", "sys.exit('busy')", "True"),
]


class Program(NamedTuple):
    code: str
    suite: dict
    statuses: tuple[int, ...]  # the exits that are right


def generate(chance, values):
    """Half are correct. Each of the others has one bug, so that no finding can stand in for another."""
    value, reply = chance.choice(values), chance.choice(REPLIES)
    commits, on_error = chance.choice(RIGHT_COMMITS), chance.choice([RAISE, REFUSE, RETRY])
    suite = {"setup": SETUP, "connection": {"pragmas": {"journal_mode": chance.choice(["DELETE", "WAL"])}}}
    if is_told := chance.random() < 0.3:
        suite["success"] = "app.py:succeeded"
    if chance.random() < 0.3:
        suite["volatile"] = ["orders.ref", "items.ref", "stock.expires"]
    statuses = (0,) if on_error is not REFUSE or reply.is_clear or is_told else (3,)

    if chance.random() < 0.5:
        bugs = [(wrong, on_error) for wrong in WRONG_COMMITS] + [(commits, SWALLOW)] * 2
        if value in TOKENS:
            bugs += [(ORPHAN, on_error), *[(commits, STALE_TOKEN)] * 2 * ("ref" in reply.good)]
        (commits, on_error), statuses = chance.choice(bugs), (1, 3)
    bodies = {"commits": commits, "on_error": on_error}
    bodies = {name: textwrap.indent(textwrap.dedent(body), "    ") for name, body in bodies.items()}
    code = TEMPLATE.format(value=value, take=chance.choice(TAKES), **reply._asdict(), **bodies)
    return Program(code, suite, statuses)


# A watched function that turns a request down after its first writes.
REJECTING = """
def rejected(db, ref):
{body}
def act(db, is_valid):
    ref = make()
    if not is_valid: return rejected(db, ref)
{on_error}
"""
REJECTIONS = ["return False", "return {'ok': False}", "return {'status': 'rejected'}", "raise KeyError(ref)"]
REJECTIONS += [
    "return {'error': 'no'}",
    "return Result(False, None)",
    "return Response(409, {})",
    "sys.exit(3)",
]
REJECTIONS += ["return Response(200, {'success': False})"]
RIGHT_REJECTIONS = [
    "read(db); {reject}",
    "try: take(db, read(db)); item(db, ref)\nfinally: db.rollback()\n{reject}",
    "with db: db.execute('SAVEPOINT s'); item(db, ref); db.execute('ROLLBACK TO s')\n{reject}",
]
WRONG_REJECTIONS = [
    "with db: item(db, ref)\n{reject}",
    "try: take(db, read(db)); {reject}\nfinally: db.commit()",
    "item(db, ref); db.executescript('SELECT 1'); db.rollback(); {reject}",
    "db.execute('SAVEPOINT s'); take(db, read(db)); db.execute('RELEASE s'); db.rollback(); {reject}",
]
NEVER_COMMITS = "id = order(db, ref); item(db, ref); db.rollback(); return id"


def generate_for_watch(chance):
    """Half are correct. Each of the others has one bug, and more often than not it is in the rejection."""
    reply, reject = chance.choice(REPLIES), chance.choice(REJECTIONS)
    parts = {"commits": chance.choice(RIGHT_COMMITS), "body": chance.choice(RIGHT_REJECTIONS)}
    parts["on_error"] = chance.choice([RAISE, REFUSE, RETRY])
    statuses = (0,) if parts["on_error"] is not REFUSE or reply.is_clear else (3,)
    if chance.random() < 0.5:
        bugs = [({"body": wrong}, (1,)) for wrong in WRONG_REJECTIONS * 2] + [({"on_error": SWALLOW}, (1, 3))]
        bugs += [({"commits": wrong}, (1,)) for wrong in (WRONG_COMMITS[0], WRONG_COMMITS[4], NEVER_COMMITS)]
        bug, statuses = chance.choice(bugs)
        parts |= bug
    parts["body"] = parts["body"].replace("{reject}", reject)
    parts = {name: textwrap.indent(textwrap.dedent(part), "    ") for name, part in parts.items()}
    values = {"value": chance.choice(VALUES), "take": chance.choice(TAKES)}
    return (TEMPLATE + REJECTING).format(**values, **reply._asdict(), **parts), statuses


class GeneratedTest(ProjectTest):
    def check_programs(self, seeds, values):
        for seed in seeds:
            program = generate(random.Random(seed), values)
            with self.subTest(seed=seed):
                self.project(program.code, **program.suite)
                done = self.run_cases("--gate", "races")
                self.assertIn(done.returncode, program.statuses, f"{program}\n{done.stdout}{done.stderr}")
