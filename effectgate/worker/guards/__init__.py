"""Keep the user's code away from real files, servers and processes."""
