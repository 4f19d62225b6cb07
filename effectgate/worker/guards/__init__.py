"""Keep the user's code away from real files, servers and processes.

It runs where worker/ does, and may import the same.
"""
