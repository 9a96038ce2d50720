"""Turns a `_target_`, which is a registered short name or an import path, into an object."""

import functools
import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable, Collection, Iterable
from types import ModuleType
from typing import Any, TypeVar

from trainkit.foundations import import_path
from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.errors import UsageError, nearest, suggest

Component = TypeVar("Component", bound=Callable[..., Any])

KINDS = (*BUILT_IN, "dataset", "transform")
_PACKAGES_OF_UNTRUSTED_CONFIGS = ("trainkit", "torch", "torchvision")
_registered: dict[str, dict[str, Callable[..., Any]]] = {kind: {} for kind in KINDS}

Entries = dict[tuple[str, str], Callable[..., Any]]
"""Registered components, by kind and name."""


class MissingModule(UsageError):
    """The config names a module that Python does not find."""


def register(kind: str, name: str) -> Callable[[Component], Component]:
    """Give a class or function a short name: `@trainkit.register("model", "my_net")`."""
    check_kind(kind)
    if not name or "." in name:
        raise UsageError(f"Cannot register {name!r}: a name with a dot is read as an import path.")

    def add(component: Component) -> Component:
        taken = _registered[kind].get(name)
        # A reloaded module or a notebook cell that runs again may define the same thing twice.
        if name in BUILT_IN.get(kind, {}) or (taken and _origin(taken) != _origin(component)):
            raise UsageError(f"The {kind} name {name!r} is taken. Choose another.")
        _registered[kind][name] = component
        return component

    return add


def exchange(packages: Collection[str], entries: Entries) -> Entries:
    """Take out and return what these top-level modules have registered, and put `entries` in."""
    taken: Entries = {}
    for kind, components in _registered.items():
        for name, component in list(components.items()):
            if str(_origin(component)[0]).partition(".")[0] in packages:
                taken[kind, name] = components.pop(name)
    for (kind, name), component in entries.items():
        _registered[kind][name] = component
    return taken


def may_be_the_users(path: str) -> bool:
    """Whether the working directory is searched for this module or import path."""
    return path.partition(".")[0] not in _PACKAGES_OF_UNTRUSTED_CONFIGS


def make_findable(path: str) -> None:
    """Before a module or an import path is imported."""
    top = path.partition(".")[0]
    if top and may_be_the_users(top):
        import_path.admit_working_directory(as_last_resort=top not in sys.modules and not importlib.util.find_spec(top))


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise UsageError(f"There is no kind of component called {kind!r}. {suggest(kind, KINDS)}")


def names(kind: str) -> list[str]:
    _load_plugins()
    return [*BUILT_IN.get(kind, {}), *_registered.get(kind, {})]


def resolve(kind: str, target: object, key: str) -> Callable[..., Any]:
    """Find `target`. `key` is where the config holds it, for messages."""
    if not isinstance(target, str) or not target:
        raise UsageError(f"{key} must be a registered name or an import path, not {target!r}.")
    if "." in target:
        return _import_attribute(target, key)
    if target in BUILT_IN.get(kind, {}):
        return _import_attribute(BUILT_IN[kind][target], key)
    if target not in names(kind):
        raise UsageError(
            f"{key}: no {kind} is called {target!r}. {suggest(target, names(kind))}\n"
            "For your own, give an import path (my_module.Name) or load its module with imports=[my_module]."
        )
    return _registered[kind][target]


def target_of(kind: str, component: Callable[..., Any]) -> str:
    """The `_target_` that names `component`: its registered name, or else its import path."""
    path = f"{component.__module__}.{component.__qualname__}"
    built_in = [name for name, known in BUILT_IN.get(kind, {}).items() if known == path]
    registered = [name for name, known in _registered.get(kind, {}).items() if known is component]
    return [*built_in, *registered, path][0]


def import_modules(modules: Iterable[str]) -> None:
    for module in modules:
        if _import_if_present(module) is None:
            raise MissingModule(f"imports: there is no module {module!r} here or on the Python path.")


def _origin(component: Callable[..., Any]) -> tuple[object, object]:
    return getattr(component, "__module__", None), getattr(component, "__qualname__", None)


@functools.cache
def _load_plugins() -> None:
    for plugin in importlib.metadata.entry_points(group="trainkit.plugins"):
        plugin.load()


def _import_if_present(name: str) -> ModuleType | None:
    """None if the module does not exist. An error inside the module is the user's, and propagates."""
    if not all(name.split(".")):
        return None
    make_findable(name)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _import_attribute(path: str, key: str) -> Callable[..., Any]:
    reached, *rest = path.split(".")
    found: Any = _import_if_present(reached)
    if found is None:
        raise MissingModule(f"{key}: cannot import {path}: no module {reached!r} here or on the Python path.")
    for name in rest:
        child = getattr(found, name, None) or _import_if_present(f"{reached}.{name}")
        if child is None:
            match = nearest(name, dir(found))
            guess = f" Did you mean {reached}.{match}?" if match else ""
            raise UsageError(f"{key}: cannot import {path}: {reached} has no {name!r}.{guess}")
        found, reached = child, f"{reached}.{name}"
    if not callable(found):
        raise UsageError(f"{key}: {path} is not a class or a function.")
    return found
