"""See each statement that SQLite runs, on every connection that the user's code opens."""
