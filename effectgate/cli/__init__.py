"""The commands, their options, and how they behave at a terminal.

Runs in the main process. May import: gates, model, redact, report, runner, suite, watch."""

from effectgate.cli.commands import main, run_command

__all__ = ["main", "run_command"]
