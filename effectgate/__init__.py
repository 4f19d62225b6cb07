"""Find SQLite code that says "rejected" and keeps the money."""

import os

from effectgate.launch import command_for

__version__ = "4.0.0"
__all__ = ["assert_atomic"]


def assert_atomic(
    suite: str | os.PathLike[str],
    gate: str = "faults",
    *,
    implementation: str | None = None,
    cases: str | None = None,
    timeout: float | None = None,
) -> None:
    """Run a suite in a subprocess. Anything but a pass raises AssertionError with the report."""
    # Not at the top: under `python -m`, a selectors.py of the user's would break this import.
    from subprocess import PIPE, STDOUT, Popen

    __tracebackhide__ = True  # pytest then shows the caller's line and the report, not this code
    flags = {"suite": os.fspath(suite), "gate": gate, "implementation": implementation}
    flags |= {"cases": cases, "timeout": None if timeout is None else str(timeout)}
    command = [*command_for("effectgate.cli"), "run"]
    command += [f"--{name}={value}" for name, value in flags.items() if value is not None]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    with Popen(command, stdout=PIPE, stderr=STDOUT, env=environment, encoding="utf-8") as process:
        try:
            report = process.communicate()[0]
        finally:
            process.terminate()  # after Ctrl-C or a test's timeout; a kill would skip its clean-up
            process.wait()
    if process.returncode:
        meaning = {1: "a finding", 3: "inconclusive"}.get(process.returncode, "could not run")
        raise AssertionError(f"effectgate: {meaning}\n{report}")
