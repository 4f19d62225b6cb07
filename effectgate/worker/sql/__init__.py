"""See each statement that SQLite runs, on every connection that the user's code opens.

It runs where worker/ does, and may import the same.
"""
