"""Replace names in a module before the user's code can keep the originals, without importing it."""

import functools
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Replacements = Callable[[ModuleType], Mapping[str, object]]  # from a module, its names and their new values

_awaited: dict[str, list[Replacements]] = {}


def replace_in(name: str, replacements: Replacements) -> None:
    """Replace names now if the module is loaded, and otherwise as the last step of its import."""
    if module := sys.modules.get(name):
        replace_everywhere({id(vars(module)[key]): new for key, new in replacements(module).items()})
        return
    if not _awaited:
        sys.meta_path.insert(0, _Finder())
    _awaited.setdefault(name, []).append(replacements)


def wrap_in(module: str, name: str, wrapper: Callable[..., Any]) -> None:
    """Send each call of a function or a `Class.method` to `wrapper`, which gets the original first."""

    def replacements(loaded: ModuleType) -> dict[str, object]:
        holder, _, attribute = name.rpartition(".")
        owner = getattr(loaded, holder, None) if holder else loaded
        if (original := getattr(owner, attribute, None)) is None:  # in another version of that library
            return {}

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return wrapper(original, *args, **kwargs)

        if holder:
            setattr(owner, attribute, wrapped)
        return {} if holder else {attribute: wrapped}

    replace_in(module, replacements)


def finish_import(module: ModuleType) -> None:
    for replacements in _awaited.get(module.__spec__.name if module.__spec__ else "", ()):
        vars(module).update(replacements(module))


def replace_everywhere(by_identity: Mapping[int, object]) -> None:
    """Replace objects in every module, since `from ... import` may have copied the originals."""
    for names in module_globals() if by_identity else ():
        names.update({key: by_identity[id(old)] for key, old in names.items() if id(old) in by_identity})


def module_globals() -> list[dict[str, Any]]:
    # A subclass may be lazy, and load when it is looked at.
    return [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _awaited:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                spec.loader = spec.loader and WrappingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class WrappingLoader:
    """Wraps the real loader. We can't change that one, since it may serve other modules too."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.real
        self.real.exec_module(module)
        finish_import(module)
