"""What every result has in Python."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

from PIL import Image

from trainkit.data.inputs.base import Item
from trainkit.foundations.errors import UsageError


class Result:
    def to_json(self) -> Mapping[str, Any]:
        """Plain values, as in a row of `predict`."""
        output, _ = vars(self)["_origin"]
        return output.to_json(self)

    def plot(self) -> Image.Image:
        """The input with the result drawn on it."""
        output, item = vars(self)["_origin"]
        return output.plot(item, self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_origin"}


class TextResult(str, Result):
    pass


class NamedResult(dict[str, Any], Result):
    pass


def with_origin(result: Any, output: Any, item: Item) -> Any:
    """Arrays and the user's own classes stay as they are."""
    if type(result) in (str, dict):
        result = TextResult(result) if isinstance(result, str) else NamedResult(result)
    if isinstance(result, Result):
        # Neither the pixels of many files nor the frames of a long video would fit in memory.
        original = item.original if item.row is None or item.original is None else _frame_is_gone
        vars(result)["_origin"] = output, dataclasses.replace(item, value=None, original=original)
    return result


def _frame_is_gone() -> NoReturn:
    raise UsageError("The frames of a video are not kept. For an annotated video, use `trainkit predict --video`.")
