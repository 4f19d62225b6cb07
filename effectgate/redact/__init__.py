"""Find passwords and tokens by the names that they stand under. report/secrets.py then hides them.

Runs in every process. May import: model."""
