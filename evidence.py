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

from reproduce import (
    CHILDREN,
    HERE,
    SOURCES,
    SUMMARY,
    CannotRun,
    Json,
    Parser,
    complain,
    describe,
    read_json,
    reproduce,
    sha256,
    show,
    write_json,
)

OBSERVED = HERE / "observed"
PROVENANCE, CHECKSUMS = "PROVENANCE.json", "SHA256SUMS"
CONTEXT = ("started_utc", "finished_utc", "python_version", "sqlite_version", "autocommit_pinned")
# In a download the tool lies inside this folder. Installed, this folder lies inside the tool.
IS_INSTALLED = (HERE.parent.name, HERE.name) == ("effectgate", "kit") and (HERE.parent / "launch.py").exists()
NOT_INSTALLED = ("README.md", "tests/")
SCRIPTS = ("transfer.py", "run_cases.py", "reproduce.py", "evidence.py")
KIT = (*SCRIPTS, "*.json", "README.md", "observed/**/*", "tests/kit/**/*")  # what SHA256SUMS covers
EXAMPLES = "examples:\n  {0}\n      record the evidence again, after a change to the kit\n"
ABSENT = object()

Answer = tuple[bool, list[str]]  # whether all is well, and the lines that say why


def verify() -> Answer:
    if not (HERE / CHECKSUMS).is_file():
        return False, [f"missing: {CHECKSUMS}"]
    listed, problems = {}, []
    text = (HERE / CHECKSUMS).read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        if entry := re.fullmatch(r"([0-9a-f]{64}) [ *](.+)", line):
            listed[entry[2]] = entry[1]
        else:
            problems.append(f"changed: {CHECKSUMS}, line {number} is not a checksum")
    if IS_INSTALLED:
        listed = {name: digest for name, digest in listed.items() if not name.startswith(NOT_INSTALLED)}
    problems += [f"{how}: {name}" for how, name in _mismatches(listed)]
    expected = {*_files(KIT), *SOURCES, PROVENANCE}
    problems += [f"unlisted: {name}" for name in sorted(expected - listed.keys())]
    try:
        made_with = dict.fromkeys(SOURCES, "") | read_json(OBSERVED / SUMMARY)["sources"]
        problems += [f"not the source that observed/ was made with: {n}" for _, n in _mismatches(made_with)]
    except (OSError, CannotRun, LookupError, TypeError):
        problems.append(f"unreadable: observed/{SUMMARY}")
    intact = f"{len(listed)} files match {CHECKSUMS}, and observed/ was made with these sources."
    return not problems, problems or [intact]


def _mismatches(digests: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, digest in digests.items():
        path = HERE / name
        if not path.is_file():
            yield "missing", name
        elif sha256(path) != digest:
            yield "changed", name


def _files(patterns: Sequence[str]) -> list[str]:
    paths = [path.relative_to(HERE) for pattern in patterns for path in HERE.glob(pattern) if path.is_file()]
    return sorted(path.as_posix() for path in paths if "__pycache__" not in path.parts)


def _observed_files() -> dict[str, str]:
    return {name: sha256(HERE / name) for name in _files(["observed/**/*"])}


def compare(folder: str) -> Answer:
    rerun = Path(folder)
    if not (rerun / SUMMARY).is_file():
        raise CannotRun(f"{folder} holds no {SUMMARY}; name a folder that reproduce.py wrote")
    ours, theirs = read_json(OBSERVED / SUMMARY), read_json(rerun / SUMMARY)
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


def record() -> Answer:
    """Record observed/ again if it is out of date, and rewrite the two files that describe it."""
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=HERE, capture_output=True, check=False)
    tracked = set(os.fsdecode(listing.stdout).split("\0"))
    if untracked := [name for name in SOURCES if name not in tracked]:
        raise CannotRun(f"git does not track {untracked[0]}; record in a checkout, after git add")
    said = []
    with tempfile.TemporaryDirectory(prefix="effectgate-") as scratch:
        summary = reproduce(Path(scratch), timeout=60)
        if not summary["reproduced"]:
            return False, [*describe(summary, Path(scratch)), "Nothing was recorded."]
        if not _is_current(summary, scratch):
            shutil.rmtree(OBSERVED, ignore_errors=True)
            shutil.copytree(scratch, OBSERVED, copy_function=shutil.copyfile)
            OBSERVED.chmod(0o755)
            provenance = {
                **{key: summary[key] for key in ("contract_id", *CONTEXT)},
                "platform": f"{platform.system()} {platform.machine()}",
                "command": "python3 evidence.py",
                "sources": summary["sources"],
                "outputs": _observed_files(),
            }
            write_json(HERE / PROVENANCE, provenance)
            said.append(f"Recorded observed/ and {PROVENANCE}.")
    names = sorted({*tracked.intersection(_files(KIT)), *_observed_files(), PROVENANCE})
    lines = [f"{sha256(HERE / name)}  {name}\n" for name in names]
    (HERE / CHECKSUMS).write_bytes("".join(lines).encode())
    return True, [*said, f"Wrote {CHECKSUMS} for {len(lines)} files."]


def _is_current(summary: Json, rerun: str) -> bool:
    """Whether the recorded run is unedited, and came from today's sources."""
    try:
        provenance = read_json(HERE / PROVENANCE)
        same = (provenance["sources"], provenance["outputs"]) == (summary["sources"], _observed_files())
        return same and compare(rerun)[0]
    except (OSError, CannotRun, LookupError):
        return False


def main() -> int:
    parser = Parser("python3 evidence.py", EXAMPLES)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--verify", action="store_true", help="the same as reproduce.py --verify")
    add("--compare", metavar="DIR", help="the same as reproduce.py --compare")
    try:
        given = parser.parse_args()
        if given.compare is not None:
            is_well, lines = compare(given.compare)
        else:
            is_well, lines = verify() if given.verify else record()
    except Exception as error:
        return complain(error)
    show(lines)
    return 0 if is_well else 1


if __name__ == "__main__":
    sys.exit(main())
