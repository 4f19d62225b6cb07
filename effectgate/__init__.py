"""The installed command, and `assert_atomic` for pytest and unittest."""

import os
import sys

__version__ = "1.0.0"
__all__ = ["assert_atomic"]

_HERE = os.path.dirname(os.path.realpath(__file__))
_KIT = os.path.dirname(_HERE)
_HELP = """\
examples:
  effectgate reproduce
      watch a test of the reply pass code that keeps the money
  effectgate run --suite suite.json
      fail every statement of your own function
  effectgate run --help
      list the gates and the options

usage: effectgate [--version] {reproduce,run} ..."""


def assert_atomic(
    suite: str | os.PathLike[str],
    gate: str = "faults",
    *,
    implementation: str | None = None,
    cases: str | None = None,
    timeout: float | None = None,
) -> None:
    """Run a suite in a subprocess. Anything but a pass raises AssertionError with the report."""
    import subprocess

    __tracebackhide__ = True  # pytest then shows the caller's line and the report, not this code
    flags = {"suite": os.fspath(suite), "gate": gate, "implementation": implementation}
    flags |= {"cases": cases, "timeout": None if timeout is None else str(timeout)}
    command = [sys.executable, os.path.join(_KIT, "run_cases.py")]
    command += [f"--{name}={value}" for name, value in flags.items() if value is not None]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8", "PYTHONSAFEPATH": ""}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, encoding="utf-8"
    ) as process:
        try:
            report = process.communicate()[0]
        finally:
            process.terminate()  # after Ctrl-C or a test's timeout; a kill would skip its clean-up
            process.wait()
    if process.returncode:
        meaning = {1: "a finding", 3: "inconclusive"}.get(process.returncode, "could not run")
        raise AssertionError(f"effectgate: {meaning}\n{report}")


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command in ("-h", "--help", "--version"):
        print(f"effectgate {__version__}" if command == "--version" else _HELP)
        return 0
    # `python -m` puts the user's folder on the path, and a module there must not replace the kit's.
    sys.path[:] = [_KIT, *(entry for entry in sys.path if entry not in ("", os.getcwd()))]
    if command == "run":
        import run_cases

        return run_cases.main(arguments, "effectgate run")
    if command == "reproduce":
        import reproduce

        return reproduce.main(arguments, "effectgate reproduce")
    print(f"error: the command must be run or reproduce, not {command!r}; see --help", file=sys.stderr)
    return 2
