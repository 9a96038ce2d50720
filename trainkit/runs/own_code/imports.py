"""The modules that a source file imports, wherever in it that happens."""

import ast
import importlib.util
import warnings
from collections.abc import Iterator
from contextlib import suppress

ANY_MODULE = "*"
"""Stands for a name that is computed when the code runs."""
_IMPORTING_FUNCTIONS = ("import_module", "__import__")


def imported_by(source: bytes, package: str) -> Iterator[str]:
    """Absolute dotted names. A name's last part may be an attribute rather than a module."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # importing it gives them
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        for name in _names_in(node):
            with suppress(ImportError):  # a relative name that leaves its package
                yield importlib.util.resolve_name(name, package)


def _names_in(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        prefix = "." * node.level + (f"{node.module}." if node.module else "")
        return [prefix + alias.name for alias in node.names]
    if isinstance(node, ast.Call) and node.args and _called_name(node) in _IMPORTING_FUNCTIONS:
        name = node.args[0]
        return [name.value if isinstance(name, ast.Constant) and isinstance(name.value, str) else ANY_MODULE]
    return []


def _called_name(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)
