"""Turn trials into findings and doubts. These are pure functions, so they are tested on values alone.

Runs in the main process. May import: model."""
