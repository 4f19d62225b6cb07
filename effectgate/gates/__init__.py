"""Decide which trials to run, have the runner run them, and have them judged.

Runs in the main process. May import: judge, model, redact, runner, snapshot, suite, worker."""
