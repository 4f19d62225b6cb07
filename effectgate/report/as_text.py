"""Text and JUnit from the results."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from effectgate.values import Json, is_installed
from effectgate.options import DEFAULT_TIMEOUT, Options
from effectgate.judging.claims import REPR, TYPE
from effectgate.terminal import printable

SQL_WIDTH = 76
MAX_ROWS = 8
MAX_FINDINGS = 3
MAX_GRID_ROWS = 40
MAX_TEXT = 300
COLOURS = {"pass": 32, "FAIL": 31, "KNOWN": 33, "INCONCLUSIVE": 33}
CELLS = {None: "-", "pass": ".", "inconclusive": "?"}

Lines = Iterator[str]


def replay_command(given: Options) -> list[str]:
    """The words that start this run again from the same folder, less the choice of trials."""

    def short(program: str) -> str:
        name = os.path.basename(program)
        return name if shutil.which(name) == program else program

    python = short(sys.executable)
    if on_path := shutil.which("python3"):
        if os.path.dirname(on_path) == os.path.dirname(sys.executable):
            python = "python3" if os.path.samefile(on_path, sys.executable) else python
    script = sys.argv[0]
    if not script.endswith(".py"):
        words = [short(script), "run"]
    elif sys.modules["__main__"].__spec__ or is_installed():
        words = [python, "-m", "effectgate", "run"]
    else:
        words = [python, script] if script.endswith("run_cases.py") else [python, script, "run"]
    for flag in ("suite", "implementation"):
        words += _flag(flag, getattr(given, flag))
    return words + _flag("timeout", f"{given.timeout:g}" if given.timeout != DEFAULT_TIMEOUT else None)


def _flag(name: str, value: str | None) -> list[str]:
    if value is None:
        return []
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]


def text(document: Json, replay: Sequence[str]) -> str:
    lines: list[str] = []
    for case in document["cases"]:
        block = list(_case(case, replay))
        if len(block) > 1:
            block = [*([""] if lines and lines[-1] else []), *block, ""]
        lines += block
    lines += _footnotes(document)
    counts = ", ".join(f"{document[key]} {key}" for key in ("passed", "failed", "inconclusive"))
    trials = _count(document["trials"], "trial")
    lines.append(f"{document['implementation']}, {document['gate']} gate: {counts} ({trials})")
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return "\n".join(_coloured(line) if colour else line for line in map(printable, lines))


def _coloured(line: str) -> str:
    word, space, rest = line.partition(" ")
    return f"\033[{COLOURS[word]}m{word}\033[0m{space}{rest}" if word in COLOURS else line


def _footnotes(document: Json) -> Lines:
    for key in ("masked", "ignored"):
        if document[key]:
            yield f"{key}: {', '.join(document[key])}"
    yield from (f"note: {note}" for note in document["notes"])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _case(case: Json, replay: Sequence[str]) -> Lines:
    # New findings first, and the first of each verdict before a second of any.
    findings = case["findings"]
    firsts = {finding["verdict"]: finding for finding in reversed(findings)}.values()
    ranked = sorted(findings, key=lambda finding: ("known" in finding, finding not in firsts))
    shown = max(MAX_FINDINGS, len(firsts))
    for index, finding in enumerate(ranked[:shown]):
        if index:
            yield ""
        yield from _finding(case, finding, replay)
    if rest := ranked[shown:]:
        yield f"  ... and {_count(len(rest), 'more finding')}, which --json lists"
    if "grid" in case and case["status"] == "failed":
        yield ""
        yield from _grid(case["grid"])
    for doubt in case["inconclusive"]:
        yield f"INCONCLUSIVE  {case['id']}: {doubt['reason']}"
        if doubt["trial"]:
            yield _field("replay", _command(replay, doubt))
    if not findings and not case["inconclusive"]:
        yield f"pass  {case['id']}"
    replayed = case.get("replay")
    if replayed and not (findings and "schedule" in replayed):
        yield f"TRIAL {replayed['trial']}"
        yield from _statements([("", statement) for statement in replayed.get("trace", ())], True)
        if not findings:
            yield from _facts(replayed)


def _finding(case: Json, finding: Json, replay: Sequence[str]) -> Lines:
    heading = f"{'KNOWN' if 'known' in finding else 'FAIL'}  {case['id']}: {finding['verdict']}"
    if "faults" in finding and "replay" not in case:
        heading += f", in {finding['trials']} of {case['trials']} trials ({', '.join(finding['faults'])})"
    yield heading
    if "known" in finding:
        yield _field("accepted", finding["known"])
    steps = [("committed", statement) for statement in finding.get("committed", ())]
    steps += [(label, finding[label]) for label in ("opened", "failed", "killed") if label in finding]
    yield from _statements(steps)
    yield from _facts(finding)
    yield _field("problem", finding["message"])
    if "hint" in finding:
        yield _field("hint", finding["hint"])
    if finding["verdict"] != "stale-known":
        yield _field("replay", _command(replay, finding))


def _facts(facts: Json) -> Lines:
    if "schedule" in facts:
        yield _field("callers", ", ".join(f"{tag} is {name}" for tag, name in facts["callers"].items()))
        yield from _statements([(step["caller"], step) for step in facts["schedule"]], True)
        yield from _ending("got", facts)
        for run in facts.get("serial", ()):
            yield from _ending(" then ".join(run["order"]), run)
        return
    for label in ("reply", "expected"):
        if label in facts:
            yield _field(label, _reply(facts[label]))
    for name, table in facts.get("tables", {}).items():
        # In a long table, rows that agree would crowd out those that do not.
        sides = [table["expected"], table["found"]]
        lists = all(isinstance(rows, list) for rows in sides)
        for label, rows, others in zip(("expected", "found"), sides, reversed(sides)):
            if lists and len(rows) > MAX_ROWS:
                rows = sorted(rows, key=lambda row: json.dumps(row) in map(json.dumps, others))
            yield _field(label, f"{name}  {'no such table' if rows is None else _rows(rows)}")
    for label in ("kept", "missing"):
        for line in _changes(facts.get(label) or {}):
            yield _field(label, line)
    for line in facts.get("damage", ()):
        yield _field("damage", line)


def _ending(label: str, ending: Json) -> Lines:
    lines = [f"{caller}: {_reply(reply)}" for caller, reply in ending["replies"].items()]
    for line in lines + (list(_changes(ending.get("kept", {}))) or ["nothing changed"]):
        yield _field(label, line)
        label = ""


def _field(label: str, value: str) -> str:
    return f"  {label:<9}  {value}"


def _command(replay: Sequence[str], finding: Json) -> str:
    gate = "response" if finding["gate"] == "response" else None
    words = [*replay, *_flag("gate", gate), *_flag("only", finding["trial"])]
    if sys.platform == "win32":
        import subprocess

        return subprocess.list2cmdline(words)
    return shlex.join(words)


def _shorten(value: str, width: int = MAX_TEXT) -> str:
    return value if len(value) <= width else value[: width - 4].rstrip() + " ..."


def _sql(statement: Json, width: int = SQL_WIDTH) -> str:
    return _shorten(" ".join(statement["sql"].split()), width)


def _statements(steps: Sequence[tuple[str, Json]], transcript: bool = False) -> Lines:
    width = max((len(_sql(statement)) for _, statement in steps), default=0)
    digits = max((len(str(statement["number"])) for _, statement in steps), default=0)
    for index, (label, statement) in enumerate(steps):
        mark = ("| " if statement["in_transaction"] else "  ") * transcript
        where = statement["at"][:1] if transcript or index else statement["at"]
        number = f"#{statement['number']:<{digits}}"
        line = f"{number}  {mark}{_sql(statement):<{width}}  {' < '.join(where)}"
        yield _field(label, line.rstrip())
        if "error" in statement and (transcript or label == "failed"):
            yield _field("", f"{'':{digits + 3 + len(mark)}}{_shorten(statement['error'])}")


def _grid(rows: Sequence[Json]) -> Lines:
    def cells(row: Json) -> list[str]:
        return [CELLS.get(cell, cell) for cell in row["faults"].values()]

    columns = list(rows[0]["faults"])
    widths = [max(len(name), *(len(cells(row)[n]) for row in rows)) for n, name in enumerate(columns)]

    def line(number: object, marks: Sequence[str], rest: str) -> str:
        return f"  {number:>3}  {'  '.join(map(str.ljust, marks, widths))}  {rest}".rstrip()

    yield line("#", columns, "(. passed, - does not apply, | in a transaction, * commits)")
    width = max(len(_sql(row, 48)) for row in rows)
    skipping = False
    for index, row in enumerate(rows):
        neighbours = rows[max(index - 1, 0) : index + 2]
        repeats = len(neighbours) == 3 and all(cells(other) == cells(row) for other in neighbours)
        if repeats and len(rows) > MAX_GRID_ROWS:
            if not skipping:
                yield "  ..."
            skipping = True
            continue
        skipping = False
        mark = "*" if "commits" in row else "|" if row["in_transaction"] else " "
        yield line(row["number"], cells(row), f"{mark} {_sql(row, 48):<{width}}  {''.join(row['at'][:1])}")


def _reply(reply: Json) -> str:
    if "raised" in reply:
        message = " ".join(reply.get("message", "").split())
        where = f"  {reply['at']}" if reply.get("at") else ""
        return f"raises {reply['raised']}{': ' * bool(message)}{_shorten(message)}{where}"
    if "returned" in reply:
        value = reply["returned"]
        if isinstance(value, dict) and TYPE in value and REPR in value:
            return _shorten(str(value[REPR]))
        return _shorten(json.dumps(value, ensure_ascii=False))
    if "ended" not in reply:
        return "a return, not an exception"
    status = "" if reply["exit_status"] is None else f" with status {reply['exit_status']}"
    return f"none: the process {'was ' * (reply['ended'] == 'killed')}{reply['ended']}{status}"


def _changes(changes: Json) -> Lines:
    for name, change in changes.items():
        removed, added, parts = change["removed"], change["added"], []
        if change["key"] and isinstance(removed, list) and isinstance(added, list):
            updates = list(_updates(change))
            parts = [update for update, _, _ in updates]
            removed = [row for row in removed if all(row is not old for _, old, _ in updates)]
            added = [row for row in added if all(row is not new for _, _, new in updates)]
        parts = [_some(parts, "; ")] if parts else []
        parts += [f"{word} {_rows(rows)}" for word, rows in (("deleted", removed), ("added", added)) if rows]
        yield f"{name}  {'; '.join(parts)}"


def _updates(change: Json) -> Iterator[tuple[str, Json, Json]]:
    """Rows that were removed and added under one primary key."""

    def key(row: Json) -> str:
        return ", ".join(_value(row[n]) for n in change["key"])

    olds = {key(row): row for row in change["removed"] if len(row) == len(change["columns"])}
    for new in change["added"]:
        if old := olds.pop(key(new), None):
            cells = zip(change["columns"], old, new)
            moves = [f"{c} {_value(a)} -> {_value(b)}" for c, a, b in cells if repr(a) != repr(b)]
            yield f"{key(new)}: {', '.join(moves)}", old, new


def _some(parts: Sequence[str], separator: str) -> str:
    more = f" and {len(parts) - MAX_ROWS:,} more" if len(parts) > MAX_ROWS else ""
    return separator.join(parts[:MAX_ROWS]) + more


def _rows(rows: Json) -> str:
    if isinstance(rows, dict):
        return _count(rows["count"], "row")
    return _some([f"({', '.join(map(_value, row))})" for row in rows], ", ") or "no rows"


def _value(cell: Json) -> str:
    if not isinstance(cell, dict):
        return "NULL" if cell is None else _shorten(repr(cell), 80)
    kind, detail = next(iter(cell.items()))
    forms = {"hex": "x'{}'", "volatile": "<{}>", "real": "{}"}
    return _shorten(forms.get(kind, f"<{kind} of length {{}}>").format(detail), 80)


def write_junit(path: str, document: Json, replay: Sequence[str]) -> None:
    """An inconclusive case is an error, because most viewers show a skip as green."""
    tests = []
    for case in document["cases"]:
        new = [finding for finding in case["findings"] if "known" not in finding]
        element, message = None, ""
        if new:
            element, message = "failure", f"{new[0]['verdict']}: {new[0]['message']}"
        elif case["inconclusive"]:
            element, message = "error", f"inconclusive: {case['inconclusive'][0]['reason']}"
        elif case["findings"]:
            element, message = "skipped", f"known: {case['findings'][0]['known']}"
        # Doubled, so that an id with a control character can't collide with its own escape.
        name = case["id"].replace("\\", "\\\\")
        tests.append((name, element, message, [*_case(case, replay), *_footnotes(document)]))
    _write_tests(path, f"effectgate.{document['gate']}.{document['implementation']}", tests)


def write_junit_error(path: str, reason: str) -> None:
    """Or else the report of an earlier run would stand for this one."""
    with suppress(OSError):
        _write_tests(path, "effectgate", [("run", "error", f"could not run: {reason}", [reason])])


def _write_tests(path: str, suite: str, tests: Sequence[tuple[str, str | None, str, list[str]]]) -> None:
    from xml.etree import ElementTree

    elements = [element for _, element, _, _ in tests]
    totals = {"tests": len(tests), "failures": elements.count("failure")}
    totals |= {"errors": elements.count("error"), "skipped": elements.count("skipped")}
    attributes = {"name": printable(suite)} | {key: str(total) for key, total in totals.items()}
    root = ElementTree.Element("testsuites")
    parent = ElementTree.SubElement(root, "testsuite", attributes)
    for name, element, message, lines in tests:
        test = ElementTree.SubElement(parent, "testcase", classname=printable(suite), name=printable(name))
        child = ElementTree.SubElement(test, element or "system-out")
        child.text = "\n".join(map(printable, lines))
        if element:
            child.set("message", printable(message))
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
