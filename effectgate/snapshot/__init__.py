"""Read a folder's databases and other files, and say how they differ from the start.

Runs in the main process; workers use its helpers for files and tables. May import: model, redact."""
