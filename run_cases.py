"""Run the cases in cases.json against one version of transfer.py, on plain sqlite3.

    python3 run_cases.py --implementation baseline --gate response    # every case passes
    python3 run_cases.py --implementation baseline --gate effects     # two of them fail

A gate is a check that a case must pass. The response gate looks at the reply, and the effects gate
also at the database that was left. The first part of this file is the whole lesson, and the rest
explains and prints its verdicts. Any other request goes to the tool in effectgate/.
"""

import gc
import json
import os
import re
import shlex
import signal
import sqlite3
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from types import FrameType
from typing import Any, NamedTuple

HERE = os.path.dirname(os.path.realpath(__file__))
TRANSFER = os.path.join(HERE, "transfer.py")
# For the setup alone. The call gets the settings in cases.json.
NO_WAIT_FOR_THE_DISK = "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY"

Json = Any
Tables = dict[str, list[Any]]  # the rows of each table, by its name


# ---- The lesson: make a database, call, reopen, and compare with the literals.


class Run(NamedTuple):
    """What one call showed."""

    before: Tables
    reply: Json
    left_open: bool
    after: Tables
    recording: "Recording"


class Finding(NamedTuple):
    verdict: str
    message: str
    facts: Json


def check_response(run: Run, start: Tables, case: Json) -> Iterator[Finding]:
    """From the right start, is the reply the right one? Most tests stop here."""
    expected = {"returned": case["response"]}
    if wrong := wrong_tables(start, run.before):
        yield Finding("wrong-state", 'the setup does not give the suite\'s "start"', {"tables": wrong})
    elif spelled(run.reply) != spelled(expected):
        yield Finding("wrong-response", "the reply is not the expected one", {"expected": expected})


def check_effects(run: Run, case: Json) -> Iterator[Finding]:
    """Is the database that was left the right one, in every row?"""
    if run.left_open:
        message = "a transaction is still open, and that connection's next commit will keep it"
        yield Finding("left-open", message, {})
    unlisted = [name for name in changed_tables(run.before, run.after) if name not in case["state"]]
    if wrong := wrong_tables(case["state"], run.after):
        yield Finding("wrong-state", "the reopened rows are not the expected ones", {"tables": wrong})
    elif unlisted:
        yield Finding("wrong-state", f'{", ".join(unlisted)} changed, and "state" does not list it', {})


def judge(run: Run, start: Tables, case: Json, last_gate: str) -> tuple[str, list[Finding]]:
    """The furthest gate that the case reached, and what was found there."""
    findings = list(check_response(run, start, case))
    if findings or last_gate == "response":
        return "response", findings
    return "effects", list(check_effects(run, case))


def run_case(transfer: Callable[..., object], suite: Json, case: Json, path: str) -> Run:
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(";\n".join([NO_WAIT_FOR_THE_DISK, *suite["setup"]]))
        before = read_tables(connection)

    connection = connect(path, suite["connection"])
    with closing(connection), connection.recorded(path, before) as recording:
        reply = call(transfer, connection, case["request"] | case.get("seam", {}))
        left_open = is_in_transaction(connection)

    # The connection that made the call can see its own uncommitted writes. A new one sees the disk.
    with closing(sqlite3.connect(path)) as connection:
        return Run(before, reply, left_open, read_tables(connection), recording)


def connect(path: str, settings: Json) -> "RecordingConnection":
    connection = RecordingConnection(path, isolation_level=settings["isolation_level"])
    if sys.version_info >= (3, 12):  # Python has announced that this default will change
        connection.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL
    for name, value in settings["pragmas"].items():
        connection.executescript(f"PRAGMA {quoted(name)} = {quoted(str(value))}")
    return connection


def call(transfer: Callable[..., object], connection: sqlite3.Connection, arguments: Json) -> Json:
    try:
        with redirect_stdout(sys.stderr):  # or a print() in transfer.py would spoil the report
            return {"returned": transfer(connection, **arguments)}
    except (Exception, SystemExit) as error:
        lines = transfer_lines(traceback.walk_tb(error.__traceback__))
        return {"raised": type(error).__name__, "message": str(error), "at": lines[-1] if lines else None}


def is_in_transaction(connection: sqlite3.Connection) -> bool:
    try:
        return connection.in_transaction
    except sqlite3.ProgrammingError:  # the function has closed it, which rolls back
        return False


def read_tables(connection: sqlite3.Connection) -> Tables:
    """Every row of every table, and the schema too."""

    def rows(query: str) -> list[Any]:
        return [list(row) for row in connection.cursor().execute(query)]

    schema = rows("SELECT type, name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'")
    tables = {name: rows(f"SELECT * FROM {quoted(name)}") for kind, name, _ in schema if kind == "table"}
    return tables | {"sqlite_master": schema, "(user_version)": rows("PRAGMA user_version")}


def wrong_tables(expected: Tables, found: Tables) -> Json:
    return {
        name: {"expected": rows, "found": found.get(name)}
        for name, rows in expected.items()
        if name not in found or not same_rows(rows, found[name])
    }


def changed_tables(before: Tables, after: Tables) -> list[str]:
    names = sorted(before | after)
    return [name for name in names if not same_rows(before.get(name, []), after.get(name, []))]


def same_rows(some: list[Any], others: list[Any]) -> bool:
    """In any order, but a row that is there twice counts twice."""
    return sorted(map(spelled, some)) == sorted(map(spelled, others))


def spelled(value: Json) -> str:
    """Values are compared as text, since Python takes 1, 1.0 and True for equal."""
    return json.dumps(value, sort_keys=True, default=repr)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


# ---- The recording: what happened inside the call. It explains a verdict, and never decides one.


class Recording(NamedTuple):
    settings: Json  # as the connection reports them
    statements: list[Json]
    own_view: Tables  # what the connection saw at the end, committed or not
    shapes: Json  # each table's columns and primary key


class RecordingConnection(sqlite3.Connection):
    """An ordinary connection that notes each statement, its error, and what it committed."""

    @contextmanager
    def recorded(self, path: str, on_disk: Tables) -> Iterator[Recording]:
        autocommit = getattr(self, "autocommit", None)
        settings: Json = {"isolation_level": self.isolation_level}
        settings["autocommit"] = autocommit if isinstance(autocommit, bool) else "legacy"
        for name in ("foreign_keys", "journal_mode", "synchronous"):
            (settings[name],) = self.cursor().execute(f"PRAGMA {name}").fetchone()
        self.statements: list[Json] = []
        self.on_disk, recording = on_disk, Recording(settings, self.statements, {}, {})
        with closing(sqlite3.connect(path, timeout=0)) as self.onlooker:
            self.set_trace_callback(self.note_statement)
            yield recording
            self.note_commit()
            with suppress(sqlite3.Error):  # the function may have closed the connection, or kept a lock
                recording.shapes.update(read_shapes(self.onlooker))
                recording.own_view.update(self.read_unrecorded())

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        count = len(self.statements)
        try:
            return super().execute(sql, parameters)
        except sqlite3.Error as error:
            if len(self.statements) == count:  # it did not compile, so it never started
                self.note_statement(sql)
            self.statements[-1].update(error=f"{type(error).__name__}: {error}", rows=self.read_unrecorded())
            raise

    def note_statement(self, sql: str) -> None:
        """SQLite calls this as each statement starts."""
        self.note_commit()
        number, lines = len(self.statements) + 1, transfer_lines(traceback.walk_stack(sys._getframe()))
        statement = {"number": number, "sql": sql, "at": lines, "in_transaction": self.in_transaction}
        self.statements.append(statement)

    def note_commit(self) -> None:
        """Whatever a second connection can newly see, the last statement has committed."""
        if self.statements and not is_in_transaction(self):
            with suppress(sqlite3.OperationalError):  # the function has kept a lock
                earlier, self.on_disk = self.on_disk, read_tables(self.onlooker)
                if changed := changed_tables(earlier, self.on_disk):
                    self.statements[-1].update(commits=changed)

    def read_unrecorded(self) -> Tables:
        self.set_trace_callback(None)
        tables = read_tables(self)
        self.set_trace_callback(self.note_statement)
        return tables


def read_shapes(connection: sqlite3.Connection) -> Json:
    shapes = {
        "sqlite_master": {"columns": ["type", "name", "sql"], "key": [0, 1]},
        "(user_version)": {"columns": ["value"], "key": []},
    }
    for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        about = connection.execute(f"PRAGMA table_info({quoted(name)})").fetchall()
        shapes[name] = {"columns": [row[1] for row in about], "key": [n for n, *_, is_key in about if is_key]}
    return shapes


def transfer_lines(frames: Iterable[tuple[FrameType, int]]) -> list[str]:
    return [f"transfer.py:{line}" for frame, line in frames if frame.f_code.co_filename == TRANSFER]


# ---- The report, as docs/reports.md describes it.


def report(implementation: str, last_gate: str, suite: Json, cases: list[Json]) -> Json:
    with open(TRANSFER, "rb") as file:  # not imported, since cached bytecode can miss a quick edit
        code = compile(file.read(), TRANSFER, "exec")
    described: list[Json] = []
    with tempfile.TemporaryDirectory(prefix="effectgate-") as folder:
        for case in cases:
            module: dict[str, Any] = {"__name__": "transfer", "__file__": TRANSFER}
            exec(code, module)  # anew each time, so that no case inherits anything from the one before
            transfer = module["transfer_" + implementation.replace("-", "_")]
            run = run_case(transfer, suite, case, os.path.join(folder, f"{len(described)}.db"))
            gate, findings = judge(run, suite["start"], case, last_gate)
            described.append(describe_case(case, run, gate, findings))
    failed = sum(case["status"] == "failed" for case in described)
    counts = {"passed": len(cases) - failed, "failed": failed, "inconclusive": 0, "trials": len(cases)}
    heading = {"format": 1, "implementation": implementation, "gate": last_gate}
    return heading | counts | {"masked": [], "ignored": [], "notes": [], "cases": described}


def describe_case(case: Json, run: Run, gate: str, findings: list[Finding]) -> Json:
    def listed(tables: Tables) -> Tables:
        return {name: tables[name] for name in case["state"] if name in tables}

    def describe_finding(finding: Finding) -> Json:
        commits = [step for step in trace if "commits" in step and changes]
        facts = {
            "gate": gate,
            "verdict": finding.verdict,
            "trial": f"{case['id']}/clean",
            "message": finding.message,
            "committed_at": commits[0]["at"][0] if commits and commits[0]["at"] else None,
            "committed": commits,
            "opened": run.left_open and [step for step in trace if not step["in_transaction"]][-1],
            "failed": next((step for step in trace if "error" in step), None),
            "reply": run.reply,
            "kept": changes,
        }
        return {key: fact for key, fact in facts.items() if fact} | finding.facts

    trace = [s | {"rows": listed(s["rows"])} if "rows" in s else s for s in run.recording.statements]
    changes = {name: describe_change(run, name) for name in changed_tables(run.before, run.after)}
    return {
        "id": case["id"],
        "kind": case["kind"],
        "status": "failed" if findings else "passed",
        "gate": gate,
        "trials": 1,
        "request": case["request"],
        "seam": case.get("seam", {}),
        "reply": run.reply,
        "connection": run.recording.settings,
        "same_connection": listed(run.recording.own_view),
        "in_transaction": run.left_open,
        "reopened": listed(run.after),
        "changes": changes,
        "statements": len(trace),
        "trace": trace,
        "findings": list(map(describe_finding, findings)),
        "inconclusive": [],
    }


def describe_change(run: Run, name: str) -> Json:
    old, new = (Counter(map(spelled, tables.get(name, []))) for tables in (run.before, run.after))
    removed, added = (list(map(json.loads, rows.elements())) for rows in (old - new, new - old))
    return run.recording.shapes.get(name, {}) | {"removed": removed, "added": added}


def as_json(value: Json, indent: str = "") -> str:
    """Whatever fits on a line stays on one, so that rows read as rows."""
    flat, inner = json.dumps(value, default=repr), indent + "  "
    if len(indent + flat) <= 80 or not isinstance(value, (dict, list)) or not value:
        return flat
    if isinstance(value, dict):
        members = [f"{json.dumps(str(key))}: {as_json(item, inner)}" for key, item in value.items()]
    else:
        members = [as_json(item, inner) for item in value]
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(members) + f"\n{indent}{flat[-1]}"


def as_text(document: Json) -> str:
    replay = ["python3", sys.argv[0], "--implementation", document["implementation"]]
    lines: list[str] = []
    for case in document["cases"]:
        if not case["findings"]:
            lines.append(f"pass  {case['id']}")
        for finding in case["findings"]:
            if lines and lines[-1]:
                lines.append("")
            lines.append(f"FAIL  {case['id']}: {finding['verdict']}")
            lines += [f"  {label:<9}  {text}" for label, text in explain(finding, replay)]
            lines.append("")
    trials = f"{document['trials']} trial" + "s" * (document["trials"] != 1)
    counts = ", ".join(f"{document[key]} {key}" for key in ("passed", "failed", "inconclusive"))
    lines.append(f"{document['implementation']}, {document['gate']} gate: {counts} ({trials})")
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def explain(finding: Json, replay: list[str]) -> Iterator[tuple[str, str]]:
    def rows(found: list[Any] | None) -> str:
        return "no such table" if found is None else ", ".join(str(tuple(r)) for r in found) or "no rows"

    steps = [("committed", step) for step in finding.get("committed", [])]
    for label, step in steps + [(key, finding[key]) for key in ("opened", "failed") if key in finding]:
        yield label, f"#{step['number']}  {step['sql']}  {' < '.join(step['at'])}"
        if label == "failed":
            yield "", f"    {step['error']}"
    for label in ("reply", "expected"):
        if reply := finding.get(label):
            raised = f"raises {reply.get('raised')}: {reply.get('message')}  {reply.get('at')}"
            yield label, json.dumps(reply["returned"], default=repr) if "returned" in reply else raised
    for name, table in finding.get("tables", {}).items():
        yield "expected", f"{name}  {rows(table['expected'])}"
        yield "found", f"{name}  {rows(table['found'])}"
    for name, change in finding.get("kept", {}).items():
        yield "kept", f"{name}  {rows(change['removed'])} -> {rows(change['added'])}"
    yield "problem", finding["message"]
    gate = ["--gate", "response"] if finding["gate"] == "response" else []
    yield "replay", shlex.join([*replay, *gate, "--only", finding["trial"]])


# ---- The command.

PASSED, FAILED, CANNOT_RUN, INTERRUPTED = 0, 1, 2, 130
SUITE_KEYS = {"format", "setup", "connection", "start", "success", "cases"}
CASE_KEYS = {"id", "kind", "request", "response", "state"}
WITHOUT_THE_TOOL = (
    "that needs the effectgate folder beside this script. Alone, it takes cases.json in its literal form, "
    "--implementation baseline, corrected or reject-all, --gate response or effects, --cases and --json"
)


def main(arguments: list[str]) -> int:
    given = parse(arguments)
    suite = read_suite() if given else None
    cases = select(suite["cases"], given["--cases"]) if suite else []
    if not cases:
        return hand_to_the_tool(arguments)
    check_room()
    document = report(given["--implementation"], given["--gate"], suite, cases)
    text = as_json(document) if "--json" in arguments else as_text(document)
    sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
    return FAILED if document["failed"] else PASSED


def parse(arguments: list[str]) -> dict[str, str]:
    """The options, if they ask for nothing but the experiment. The tool explains any mistake."""
    words = [word for argument in arguments if argument != "--json" for word in argument.split("=")]
    given = {"--cases": "all"} | dict(zip(words[::2], words[1::2]))
    is_the_experiment = (
        len(words) % 2 == 0
        and given.keys() == {"--implementation", "--gate", "--cases"}
        and given["--implementation"] in ("baseline", "corrected", "reject-all")
        and given["--gate"] in ("response", "effects")
    )
    return given if is_the_experiment else {}


def read_suite() -> Json:
    """cases.json, unless an edit has given it something that only the tool would check."""
    try:
        with open(os.path.join(HERE, "cases.json"), "rb") as file:
            suite = json.load(file)
        cases = suite["cases"]
        is_literal = (
            suite.keys() == SUITE_KEYS
            and suite["format"] == 1
            and isinstance(suite["setup"], list)
            and suite["connection"].keys() == {"isolation_level", "pragmas"}
            and all(case.keys() - {"seam"} == CASE_KEYS for case in cases)
            and len({case["id"] for case in cases if re.fullmatch(r"\w[\w-]*", case["id"])}) == len(cases)
            and {case["kind"] for case in cases} == {"positive", "negative"}
        )
    except ValueError as error:
        raise ValueError(f"cases.json is not JSON ({error}); restore it") from None
    except (LookupError, TypeError, AttributeError):
        return None
    return suite if is_literal else None


def select(cases: list[Json], which: str) -> list[Json]:
    if which in ("all", "positive", "negative"):
        return [case for case in cases if which in ("all", case["kind"])]
    ids = {name.strip() for name in which.split(",")}
    chosen = [case for case in cases if case["id"] in ids]
    return chosen if len(chosen) == len(ids) else []


def check_room() -> None:
    """Or a write that failed for lack of space would look like a fault in transfer.py."""
    named = os.environ.get("TMPDIR", "")
    try:
        with tempfile.TemporaryFile(dir=named if os.path.isdir(named) else None) as file:
            file.write(bytes(2**20))
    except OSError as error:
        problem = f"the temporary folder can't be written to ({error.strerror})"
        raise ValueError(f"{problem}; free some space, or set TMPDIR to another") from None


def hand_to_the_tool(arguments: list[str]) -> int:
    if not os.path.isdir(os.path.join(HERE, "effectgate")):
        raise ValueError(WITHOUT_THE_TOOL)
    from effectgate.cli import run_command

    return run_command(arguments, script=sys.argv[0])


if __name__ == "__main__":
    gc.freeze()  # Python then exits without searching its modules for garbage, a tenth of this run
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the databases are still removed
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except Exception as error:  # Python's own status for a crash is 1, which would read as a finding
        cause = "" if type(error) is ValueError else f"{type(error).__name__}: "
        print(f"error: {cause}{error}", file=sys.stderr)
        sys.exit(CANNOT_RUN)
