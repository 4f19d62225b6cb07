"""All that is particular to a web framework, a driver or a test runner. None of them is imported here."""
