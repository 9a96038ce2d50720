"""When the working directory is searched for modules.

It may be someone else's run folder, and libraries try many optional imports. So it joins `sys.path` only once
the user's own code is named. This file imports nothing that Python has not loaded by the time it runs `-m`.
"""

import os
import sys

_comes_first = False
users_directory: str | None = None
"""Set while a stored run works in the folder where it began."""


def withdraw_working_directory() -> None:
    """Undo what `python -m` did, unless trainkit itself was found there."""
    here = os.getcwd()  # noqa: PTH109 (pathlib is not loaded yet)
    is_checkout = __file__.startswith(f"{here}/trainkit/")
    if sys.path[0] == here and not is_checkout and not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
        put_first(True)


def put_first(comes_first: bool) -> None:
    """Under `python -m`, the user's module wins over an installed one of the same name."""
    global _comes_first
    _comes_first = comes_first


def admit_working_directory(as_last_resort: bool = False) -> None:
    """Away from its own folder, a stored run has its copy. Only a module that is not found may be the user's."""
    here = users_directory or os.getcwd()  # noqa: PTH109
    if here not in sys.path and (as_last_resort or not users_directory):
        sys.path.insert(0 if _comes_first else len(sys.path), here)


def as_script() -> str:
    """Source code that makes a new process search as this one does.

    A worker that is spawned from there runs it again, but must keep the path that it inherits.
    """
    return (
        "import sys\n"
        "if __name__ == '__main__':\n"
        f"    sys.path[:] = {[str(entry) for entry in sys.path]!a}\n"
        f"from {__name__} import put_first\n"
        f"put_first({_comes_first})\n"
    )
