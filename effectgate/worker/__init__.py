"""Import the user's code, make one call in each trial, and tell the main process how it ended.

Runs in the user's process. May import: model, redact, snapshot."""
