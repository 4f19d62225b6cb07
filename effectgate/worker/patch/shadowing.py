"""Let a project import its own `resource.py`, though we have loaded the standard module of that name.

Each module that is set aside leaves sys.modules. An import that would load the same file gets it back.
"""

import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from effectgate.worker.patch.functions import WrappingLoader

LOOKED_UP_BY_PYTHON = ("threading", "warnings")  # in sys.modules, without an import


def shadowed() -> set[str]:
    """The standard modules that are loaded, and for which an import would now find another file."""
    return {name for name in _standard(sys.modules) if _is_shadowed(sys.modules[name])}


def set_aside(names: Iterable[str], prefers_the_standard: Callable[[], bool] = bool) -> None:
    """`prefers_the_standard` is asked at an import that would find the project's own module."""
    standard = _standard(names)
    modules = {name: sys.modules.pop(name) for name in list(sys.modules) if _top(name) in standard}
    if modules:
        sys.meta_path.insert(0, _ReturningFinder(modules, prefers_the_standard))


def _top(name: str) -> str:
    return name.partition(".")[0]


def _standard(names: Iterable[str]) -> set[str]:
    """The standard modules among these that come from a file. A project can't shadow the others."""
    tops = sys.stdlib_module_names.intersection(names).difference(LOOKED_UP_BY_PYTHON)
    specs = {name: getattr(sys.modules[name], "__spec__", None) for name in tops}
    return {name for name, spec in specs.items() if getattr(spec, "has_location", False)}


def _is_shadowed(module: Any) -> bool:
    found = PathFinder.find_spec(module.__spec__.name)
    return found is not None and found.origin not in (None, module.__spec__.origin)


class _ReturningFinder:
    def __init__(self, modules: dict[str, ModuleType], prefers_the_standard: Callable[[], bool]) -> None:
        self.modules, self.prefers_the_standard = modules, prefers_the_standard

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != _top(name) or name not in self.modules or name in sys.modules:
            return None
        if _is_shadowed(module := self.modules[name]) and not self.prefers_the_standard():
            return None
        real: Any = module.__spec__
        spec = ModuleSpec(name, None)
        vars(spec).update(vars(real), loader=_ReturningLoader(real.loader, module, self.put_back))
        return spec

    def put_back(self, top: str) -> None:
        """Restore a module and those it imported, since code may look a class's module up in sys.modules."""
        for name in [name for name in self.modules if _top(name) == top]:
            if module := self.modules.pop(name, None):
                sys.modules.setdefault(name, module)
                for value in list(vars(module).values()):
                    used = value.__name__ if type(value) is ModuleType else getattr(value, "__module__", None)
                    if type(used) is str and used in self.modules and _top(used) not in sys.modules:
                        self.put_back(_top(used))


class _ReturningLoader(WrappingLoader):
    def __init__(self, real: Any, module: ModuleType, put_back: Callable[[str], None]) -> None:
        self.real, self.module, self.put_back = real, module, put_back

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """An import gives whatever stands in sys.modules after this."""
        sys.modules[placeholder.__name__] = self.module
        self.put_back(placeholder.__name__)
