"""A config that can be read, printed and serialised like a plain one, but not changed."""

from collections.abc import Mapping
from typing import Any, NoReturn


def read_only(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _Dict({key: read_only(item) for key, item in value.items()})
    if isinstance(value, list):
        return _List(map(read_only, value))
    return value


def _refuse(*_arguments: Any, **_keywords: Any) -> NoReturn:
    raise TypeError("The run's config is read-only. Change a copy.deepcopy of it.")


class _Dict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # copies and pickles are plain


class _List(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
