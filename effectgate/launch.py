"""Where this copy of effectgate is, and how a new interpreter runs it, installed or not."""

import importlib.util
import os
import sys
from types import ModuleType

PACKAGE = os.path.dirname(os.path.realpath(__file__))
# Installed, the experiment's files lie inside the package. In a download they lie beside it.
SHIPPED_KIT = os.path.join(PACKAGE, "kit")
KIT = SHIPPED_KIT if os.path.isdir(SHIPPED_KIT) else os.path.dirname(PACKAGE)


def command_for(module: str) -> list[str]:
    """The words that call a module's `main` in a new interpreter."""
    return [sys.executable, os.path.join(PACKAGE, "launch.py"), module]


def load(module: str) -> ModuleType:
    """Import one of our modules without adding to sys.path, which belongs to the user's code."""
    spec = importlib.util.spec_from_file_location("effectgate", os.path.join(PACKAGE, "__init__.py"))
    assert spec and spec.loader
    sys.modules["effectgate"] = importlib.util.module_from_spec(spec)
    # PYTHONPATH comes before the standard library, and may hold a project's own resource.py.
    users_order, standard = sys.path[:], os.path.dirname(os.__file__)
    sys.path.sort(key=lambda entry: not entry.startswith(standard))
    try:
        spec.loader.exec_module(sys.modules["effectgate"])
        return importlib.import_module(module)
    finally:
        sys.path[:] = users_order


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != PACKAGE]
    sys.exit(load(sys.argv.pop(1)).main())
