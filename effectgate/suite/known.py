"""Read the entries that accept findings, in a suite or in watch's known file, and write that file."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from effectgate.model.errors import WORDS
from effectgate.model.policy import NO_REASON, Extent, Known
from effectgate.model.verdicts import VERDICT_GATES, Gate, Verdict
from effectgate.suite.fields import FORMAT, Field, read_json

FINDING_KEYS = ("verdict", "kept", "missing", "claims", "reason", "gate")


def load_known(path: str) -> list[Known]:
    top = Field(read_json(path, path), path)
    top.mapping(required=["format"])
    top.check_format()
    top.mapping(("format", "known"), required=["known"])
    return list(map(_of_an_endpoint, top.get("known").array()))


def write_known(path: str, entries: Iterable[Known]) -> None:
    """Replace the file in one step. It has one entry on each line, sorted, so that a diff is short."""
    written = [entry.as_written("endpoint") | {"reason": entry.reason} for entry in entries]
    lines = ",".join(sorted(f"\n  {json.dumps(entry, ensure_ascii=False)}" for entry in written))
    (new := Path(f"{os.path.realpath(path)}.{os.getpid()}.new")).parent.mkdir(parents=True, exist_ok=True)
    try:
        with new.open("x", encoding="utf-8", errors="backslashreplace") as file:
            print(f'{{"format": {FORMAT}, "known": [{lines}\n]}}', file=file, flush=True)
            os.fsync(file.fileno())
        new.replace(os.path.realpath(path))  # once it is closed, or Windows would refuse
    finally:
        new.unlink(missing_ok=True)


def _of_an_endpoint(field: Field) -> Known:
    given = field.mapping(("endpoint", "function", "cause", *FINDING_KEYS), required=["endpoint"])
    endpoint, reason = field.get("endpoint").text(), field.get("reason", NO_REASON).text()
    if "cause" in given:
        field.mapping(("endpoint", "cause", "reason"))
        return Known(endpoint, None, reason, cause=field.get("cause").choice(*WORDS, "other"))
    field.mapping(required=["verdict", *Extent._fields])
    function = field.get("function")  # empty if a framework commits, and absent for any function
    function.expect(isinstance(given.get("function", ""), str), "a string such as shop/views.py:pay")
    return entry_in(field, endpoint, reason)._replace(function=function.value)


def entry_in(field: Field, case: str, reason: str) -> Known:
    verdict = Verdict(field.get("verdict").choice(*map(str, VERDICT_GATES)))
    gate = Gate(field.get("gate", str(VERDICT_GATES[verdict])).choice(*map(str, Gate)))
    extent = None
    if field.value.keys() & {"kept", "missing"}:
        field.mapping(required=Extent._fields)
        extent = Extent(*(frozenset(map(Field.text, field.get(key).array())) for key in Extent._fields))
    field.get("claims", "success").choice("success")
    return Known(case, verdict, reason, gate, extent, claims_success="claims" in field.value)
