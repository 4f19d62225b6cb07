"""Stop the tests at each call, and fork workers that make that call on private databases.

Runs in the user's process. May import: model, redact, snapshot, watch.protocol, worker."""
