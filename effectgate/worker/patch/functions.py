"""Put another function in the place of one, wherever the code keeps it, and as soon as it is imported."""

import functools
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from effectgate.worker.patch.no_warnings import unwarned

Replacements = Callable[[ModuleType], Mapping[str, object]]  # from a module, its names and their new values

_awaited: dict[str, list[Replacements]] = {}
# The new code has the old one's parameters, so that a framework which reads them finds no change. It must
# also have as many closure cells. They are named here, and never read.
FORWARDER = """
def enclose({cells}):
    {async_}def forward({parameters}):
        return ({wait_for} "the stand-in".__call__({arguments}))
        [{cells}]
    return forward
"""
# These are inspect's constants. Importing inspect would slow the start of every worker.
CO_VARARGS, CO_VARKEYWORDS, CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR = 0x04, 0x08, 0x20, 0x80, 0x200

AnyFunction = Callable[..., Any]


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


def replace(owner: object, attribute: str, stand_in_for: Callable[[AnyFunction], AnyFunction]) -> None:
    """`stand_in_for` gets a function that still does what the original did."""
    own = getattr(owner, "__dict__", {}).get(attribute)
    if type(function := getattr(own, "__func__", own)) is FunctionType and type(own) is not MethodType:
        _forward(function, stand_in_for)
        return
    original = getattr(owner, attribute)
    if type(function := getattr(original, "__func__", original)) is FunctionType:
        # A method that is inherited, or bound to one object. Others share its function, so a copy is changed.
        _forward(copy := _copy_of(function), stand_in_for)
        setattr(owner, attribute, _held_like(owner, attribute, copy))
    else:
        stand_in = functools.update_wrapper(stand_in_for(original), original, updated=())
        setattr(owner, attribute, staticmethod(stand_in) if isinstance(owner, type) else stand_in)
    # Each lookup of a method makes a new object, so its aliases are found by equality.
    methods = [v for names in module_globals() for v in names.values() if type(v) is MethodType]
    aliases = [original, *(method for method in methods if method == original)]
    replace_everywhere(dict.fromkeys(map(id, aliases), getattr(owner, attribute)))


def _forward(function: FunctionType, stand_in_for: Callable[[AnyFunction], AnyFunction]) -> None:
    """Change the function's code in place, so that every reference to it gets the stand-in."""
    stand_in, old = stand_in_for(original := _copy_of(function)), function.__code__
    cells = [f"effectgate_cell{n}" for n in range(len(old.co_freevars))]
    lists = dict(zip(("cells", "parameters", "arguments"), map(", ".join, (cells, *_parameters_of(old)))))
    wait_for = "await" if is_async(function) else "yield from" * is_a_generator(stand_in)
    source = FORWARDER.format(**lists, async_="async " * is_async(function), wait_for=wait_for)
    made: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), made)
    new: CodeType = made["enclose"](*cells).__code__
    constants = tuple(stand_in if each == "the stand-in" else each for each in new.co_consts)
    changes_its_kind = bool((old.co_flags ^ new.co_flags) & (CO_GENERATOR | CO_ASYNC_GENERATOR))
    unwarned(lambda: setattr(function, "__code__", new.replace(co_consts=constants)), changes_its_kind)
    vars(function).setdefault("__wrapped__", original)  # for inspect.getsource


def is_async(function: AnyFunction) -> bool:
    return bool(function.__code__.co_flags & CO_COROUTINE)


def is_a_generator(function: AnyFunction) -> bool:
    return bool(function.__code__.co_flags & CO_GENERATOR)


def _copy_of(old: FunctionType) -> FunctionType:
    new = FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__)
    functools.update_wrapper(new, old)  # unlike reading __annotations__, this leaves lazy ones unread
    new.__kwdefaults__, new.__dict__ = old.__kwdefaults__, {**vars(old)}
    return new


def _held_like(owner: object, attribute: str, function: FunctionType) -> object:
    """Wrap the function so that it gets the same first argument as the attribute that it replaces."""
    if isinstance(owner, type):
        held = next((vars(cls)[attribute] for cls in owner.__mro__ if attribute in vars(cls)), None)
        if isinstance(held, (classmethod, staticmethod)):
            return type(held)(function)
    current = getattr(owner, attribute)
    return MethodType(function, current.__self__) if type(current) is MethodType else function


def _parameters_of(code: CodeType) -> tuple[list[str], list[str]]:
    """The parameters as a `def` lists them, and as a call passes them on. Code objects hold no defaults."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & CO_VARARGS else []
    options = [f"**{next(names)}"] if code.co_flags & CO_VARKEYWORDS else []
    arguments = [*positional, *rest, *(f"{name}={name}" for name in keywords), *options]
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    return [*positional, *(rest or ["*"] * bool(keywords)), *keywords, *options], arguments
