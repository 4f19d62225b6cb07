"""Checksums, provenance and the comparison of runs.

Maintainers run `python3 evidence.py` to record observed/, PROVENANCE.json and SHA256SUMS.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from effectgate import terminal
from effectgate.values import KIT, CannotRun, Json, is_installed
from reproduce import CHILDREN, SOURCES, SUMMARY, describe, read_json, reproduce, sha256, write_json

ROOT = Path(KIT)
OBSERVED = ROOT / "observed"
PROVENANCE, CHECKSUMS = "PROVENANCE.json", "SHA256SUMS"
CONTEXT = ("started_utc", "finished_utc", "python_version", "sqlite_version", "autocommit_pinned")
SHIPPED = r"[^/]+\.(py|json)|observed/.+"
ABSENT = object()


def verify() -> tuple[bool, list[str]]:
    if not (ROOT / CHECKSUMS).is_file():
        return False, [f"missing: {CHECKSUMS}"]
    listed, problems = {}, []
    text = (ROOT / CHECKSUMS).read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        if entry := re.fullmatch(r"([0-9a-f]{64}) [ *](.+)", line):
            listed[entry[2]] = entry[1]
        else:
            problems.append(f"changed: {CHECKSUMS}, line {number} is not a checksum")
    if is_installed():
        listed = {name: digest for name, digest in listed.items() if re.fullmatch(SHIPPED, name)}
        # The copy that runs is the one beside the folder.
        listed |= {f"../{name}": listed[name] for name in listed.keys() & {"effectgate.py"}}
    problems += [f"{how}: {name}" for how, name in _mismatches(listed)]
    expected = {*_observed_files(), *SOURCES, PROVENANCE}
    problems += [f"unlisted: {name}" for name in sorted(expected - listed.keys())]
    try:
        made_with = dict.fromkeys(SOURCES, "") | read_json(str(OBSERVED / SUMMARY))["sources"]
        problems += [f"not the source that observed/ was made with: {n}" for _, n in _mismatches(made_with)]
    except (OSError, CannotRun, LookupError, TypeError):
        problems.append(f"unreadable: observed/{SUMMARY}")
    intact = f"{len(listed)} files match {CHECKSUMS}, and observed/ was made with these sources."
    return not problems, problems or [intact]


def _mismatches(digests: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, digest in digests.items():
        if not (ROOT / name).is_file():
            yield "missing", name
        elif sha256(str(ROOT / name)) != digest:
            yield "changed", name


def _observed_files() -> list[str]:
    return sorted(path.relative_to(ROOT).as_posix() for path in OBSERVED.rglob("*") if path.is_file())


def compare(folder: str) -> tuple[bool, list[str]]:
    rerun = Path(folder)
    if not (rerun / SUMMARY).is_file():
        raise CannotRun(f"{folder} holds no {SUMMARY}; name a folder that reproduce.py wrote")
    ours, theirs = read_json(str(OBSERVED / SUMMARY)), read_json(str(rerun / SUMMARY))
    try:
        if theirs["format"] > ours["format"]:
            raise CannotRun(f"{folder} has format {theirs['format']}, which is newer; upgrade effectgate")
        context = list(_differences(*({k: s[k] for k in (*CONTEXT, "sources")} for s in (ours, theirs))))
        differences = list(_differences(_results(ours), _results(theirs)))
    except (LookupError, TypeError):
        raise CannotRun(f"{rerun / SUMMARY} is not a summary that reproduce.py wrote") from None
    for child in CHILDREN:
        for name in (f"{child.name}.stdout", f"{child.name}.stderr"):
            differences += _compare_output(name, child.name, rerun)
    lines = [f"context: {line}" for line in context] + [f"DIFFERS: {line}" for line in differences]
    ending = "differ from" if differences else "are the same as"
    return not differences, [*lines, f"The results in {folder} {ending} those in observed/."]


def _results(summary: Json) -> Json:
    children = {child["name"]: child["observed"] for child in summary["children"]}
    return {"reproduced": summary["reproduced"], "contract_id": summary["contract_id"], **children}


def _compare_output(name: str, child: str, rerun: Path) -> list[str]:
    if not (rerun / name).is_file():
        return [f"{name} is missing"]
    ours, theirs = (OBSERVED / name).read_bytes(), (rerun / name).read_bytes()
    if ours == theirs:
        return []
    try:
        reports = [json.loads(data) for data in (ours, theirs)]
        for report in reports:
            report |= {f"case {case['id']}": case for case in report.pop("cases")}
    except (ValueError, LookupError, TypeError, AttributeError):
        return [f"{name} has other content"]
    return list(_differences(*reports, path=(child,))) or [f"{name} has other bytes"]


def _differences(ours: Json, theirs: Json, *, path: Sequence[str] = ()) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from _differences(ours.get(key, ABSENT), theirs.get(key, ABSENT), path=(*path, key))
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs)):
            yield from _differences(*pair, path=(*path[:-1], f"{path[-1]}[{index}]"))
    else:
        recorded, rerun = ("nothing" if v is ABSENT else json.dumps(v) for v in (ours, theirs))
        if recorded != rerun:
            yield f"{', '.join(path)}: {recorded:.100} recorded, {rerun:.100} in the rerun"


def record() -> int:
    """Record observed/ again if it is out of date, and rewrite the two files that describe it."""
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, check=False)
    tracked = set(os.fsdecode(listing.stdout).split("\0"))
    if untracked := [name for name in SOURCES if name not in tracked]:
        raise CannotRun(f"git does not track {untracked[0]}; record in a checkout, after git add")
    with tempfile.TemporaryDirectory(prefix="effectgate-") as scratch:
        summary = reproduce(scratch, timeout=60)
        if not summary["reproduced"]:
            terminal.show("\n".join([*list(describe(summary, scratch))[:-1], "Nothing was recorded."]))
            return 1
        if not _is_current(summary, scratch):
            shutil.rmtree(OBSERVED, ignore_errors=True)
            shutil.copytree(scratch, OBSERVED, copy_function=shutil.copyfile)
            OBSERVED.chmod(0o755)
            provenance = {
                **{key: summary[key] for key in ("contract_id", *CONTEXT)},
                "platform": f"{platform.system()} {platform.machine()}",
                "command": "python3 evidence.py",
                "sources": summary["sources"],
                "outputs": {name: sha256(str(ROOT / name)) for name in _observed_files()},
            }
            write_json(str(ROOT / PROVENANCE), provenance)
            print(f"Recorded observed/ and {PROVENANCE}.")
    names = sorted({*tracked, *_observed_files(), PROVENANCE} - {CHECKSUMS})
    lines = [f"{sha256(str(ROOT / name))}  {name}\n" for name in names if (ROOT / name).is_file()]
    (ROOT / CHECKSUMS).write_bytes("".join(lines).encode())
    print(f"Wrote {CHECKSUMS} for {len(lines)} files.")
    return 0


def _is_current(summary: Json, rerun: str) -> bool:
    """Whether the recorded run is unedited, and came from today's sources."""
    try:
        provenance = read_json(str(ROOT / PROVENANCE))
        outputs = {name: sha256(str(ROOT / name)) for name in _observed_files()}
        same = (provenance["sources"], provenance["outputs"]) == (summary["sources"], outputs)
        return same and compare(rerun)[0]
    except (OSError, CannotRun, LookupError):
        return False


if __name__ == "__main__":
    try:
        usage = "example:\n  {0}\n      record the evidence, as the last change before a commit\n"
        terminal.Parser("python3 evidence.py", usage, "").parse_args()
        sys.exit(record())
    except (CannotRun, OSError) as error:
        terminal.complain(error)
        sys.exit(2)
