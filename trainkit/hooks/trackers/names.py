"""Names that MLflow takes, and that are safe as paths."""

import re

_REFUSED = re.compile(r"[^\w.\- /]")
_LONGEST = 240  # MLflow's limit is 250, and a number may be added


class SafeNames:
    """No two names become one. The same names in the same order give the same results, so they last through resumes."""

    def __init__(self) -> None:
        self._safe: dict[str, str] = {}
        self._taken: set[str] = set()
        self._folders: set[str] = set()

    def __call__(self, name: str) -> str:
        if name not in self._safe:
            self._safe[name] = self._new(name)
        return self._safe[name]

    def _new(self, name: str) -> str:
        parts = _REFUSED.sub("_", name)[:_LONGEST].split("/")
        base, *rest = [re.sub(r"^\.+|^$", "_", part) for part in parts]
        for part in rest:
            # MLflow's file store keeps `lr` in a file, and then cannot make a folder for `lr/default`.
            if base in self._taken:
                base = f"{base}.{part}"
            else:
                self._folders.add(base)
                base = f"{base}/{part}"
        safe = base
        number = 1
        while safe in self._taken or safe in self._folders:
            number += 1
            safe = f"{base}_{number}"
        self._taken.add(safe)
        return safe
