"""The values that all other folders pass to each other. Nothing here reads a file or starts a process.

Runs in every process. May import: nothing."""
