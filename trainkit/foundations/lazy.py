"""Importing torch late, so that `--help` never waits for it, and quickly."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def lazy_exports(package: str, names_by_module: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """Make a module-level `__getattr__` for `package`."""
    homes = {name: module for module, names in names_by_module.items() for name in names}

    def export(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return export


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Importing torch makes a million lasting objects, which the collector would scan again and again."""
    if "torch._dynamo" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
