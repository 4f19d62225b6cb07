"""Note the installed and standard modules that a call imports, so that later calls need not."""

import functools
import os
import sys

from effectgate.worker import stacks
from effectgate.worker.places import library_root
from effectgate.worker.stacks import module_of


class LazyImports:
    """An import hook that only takes notes. The outermost imports are enough, since they bring the rest."""

    def __init__(self) -> None:
        self.names: dict[str, bool] = {}  # each with whether it is safe to import before the call
        self.surroundings: object = None

    def start(self) -> None:
        self.surroundings = _surroundings()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if not is_a_library_importing():
            # A module may read a variable that the call has set, and so may every later module.
            self.names[name] = all(self.names.values()) and _surroundings() == self.surroundings

    def libraries(self) -> tuple[str, ...]:
        specs = [getattr(sys.modules.get(name), "__spec__", None) for name in self.names if self.names[name]]
        return tuple(spec.name for spec in specs if spec and _is_a_library(spec.origin))


def _surroundings() -> object:
    return dict(os.environ), list(sys.path), list(sys.argv), os.getcwd()


@functools.cache
def _is_a_library(file: str | None) -> bool:
    return file is not None and os.path.isabs(file) and library_root(os.path.realpath(file)) is not None


def is_a_library_importing() -> bool:
    for frame in stacks.outwards(sys._getframe()):
        is_an_import = frame.f_code.co_name == "<module>" and module_of(frame) != "__main__"
        if is_an_import and _is_a_library(frame.f_globals.get("__file__")):
            return True
    return False
