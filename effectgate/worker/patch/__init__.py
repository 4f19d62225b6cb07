"""Replace the user's functions and modules, in ways that their other code does not notice."""
