"""Read and check what the user wrote: a suite, a known file, and the names given to --cases and --only.

Runs in the main process. May import: model, snapshot."""
