"""Put a finished run into words: as text, JSON or JUnit XML.

Runs in the main process. May import: judge, model, redact."""
