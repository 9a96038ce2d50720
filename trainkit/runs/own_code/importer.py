"""Imports modules from a run's copy, under their real names, and apart from the rest of the process."""

import builtins
import importlib.abc
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from trainkit.foundations import registry

_NO_BYTECODE = "PYTHONDONTWRITEBYTECODE"


class Importer(importlib.abc.MetaPathFinder):
    """Serves these top-level `names` from `folder`, but only within `active`.

    Outside it, the process has its own modules of those names back, so several runs can be open at once.
    """

    def __init__(self, folder: Path, names: Collection[str]) -> None:
        self._folder = folder
        self._names = frozenset(names)
        self._modules: dict[str, ModuleType] = {}
        self._components: registry.Entries = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        if self in sys.meta_path:
            yield
            return
        outer_modules = self._exchange_modules(self._modules)
        outer_components = registry.exchange(self._names, self._components)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._components = registry.exchange(self._names, outer_components)
            self._modules = self._exchange_modules(outer_modules)

    @contextmanager
    def for_new_processes(self, comes_first: bool) -> Iterator[None]:
        """A loader worker that is spawned, as on macOS, inherits only `sys.path` and the environment."""
        with ExitStack() as stack:
            sys.path.insert(0 if comes_first else len(sys.path), str(self._folder))
            stack.callback(sys.path.remove, str(self._folder))
            if not os.environ.get(_NO_BYTECODE):
                os.environ[_NO_BYTECODE] = "1"
                stack.callback(os.environ.pop, _NO_BYTECODE, None)
            yield

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        *packages, _ = parts = name.split(".")
        if parts[0] not in self._names:
            return None
        spec = FileFinder(str(self._folder.joinpath(*packages)), (_Loader, [".py"])).find_spec(name)
        if spec and isinstance(spec.loader, _Loader):
            spec.loader.builtins = {**vars(builtins), "__import__": self._import}
        return spec

    def _import(self, name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """An `import` inside a function may run long after its module was loaded, and must still find the copy."""
        if not level and name.partition(".")[0] not in self._names:
            return builtins.__import__(name, scope, local, fromlist, level)
        with self.active():
            return builtins.__import__(name, scope, local, fromlist, level)

    def _exchange_modules(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        present = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        taken = {name: sys.modules.pop(name) for name in present}
        sys.modules.update(modules)
        return taken


class _Loader(SourceFileLoader):
    """Neither reads nor writes `__pycache__`."""

    builtins: dict[str, Any]

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        super().exec_module(module)
