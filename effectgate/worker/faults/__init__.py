"""Make a statement fail, slow a call down, or let two callers take turns."""
