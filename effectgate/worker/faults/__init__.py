"""Make a statement fail, slow a call down, or let two callers take turns.

It runs where worker/ does, and may import the same.
"""
