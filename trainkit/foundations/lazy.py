"""Importing torch late, so that `--help` never waits for it, and quickly."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

_MANY_MODULES = 100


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
    if not gc.isenabled():
        yield
        return
    modules_before = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules_before + _MANY_MODULES:  # otherwise it would only keep garbage for good
            gc.freeze()
        gc.enable()


def import_torch_compiler() -> None:
    """The first optimizer would import it, which takes as long as importing torch."""
    import torch

    torch.compiler.disable(lambda: None)
