"""Start workers, give each trial a fresh folder, answer held system calls, and clean up.

Runs in the main process. May import: model, snapshot, suite, worker."""
