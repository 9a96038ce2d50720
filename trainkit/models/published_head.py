"""A class starts from a published head's row only if that row has its name."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from trainkit.foundations import terminal
from trainkit.foundations.errors import listing
from trainkit.models import class_rows
from trainkit.models.transfer import transfer, with_names_of

_IMAGENET_CLASSES = 1000
_BOX_NUMBERS = 4


class PublishedHead:
    """`published` and `classes` name the rows of the published head and of the model's."""

    def __init__(self, published: Sequence[str], classes: Sequence[str]) -> None:
        self._published = published
        self._classes = classes
        self.rows = _rows_by_name(published, classes)
        """The published row of each class that has one."""

    def load(self, model: nn.Module, stored: Mapping[str, Tensor], fresh: Mapping[str, Tensor]) -> None:
        """`fresh` has the head's untrained tensors. The model gets them, with the matching rows from `stored`."""
        head = {name: tensor.detach().clone() for name, tensor in fresh.items()}
        copied = [self._copy_rows(name, stored[name], tensor) for name, tensor in head.items() if name in stored]
        model.load_state_dict(head, strict=False)
        if any(copied):
            model.published_rows = list(self.rows)  # type: ignore[assignment]
            names = (self._classes[row] for row in self.rows)
            terminal.say(f"Classes that start from the published head, by name: {listing(names)}")

    def load_with_the_rest(
        self, model: nn.Module, build_wider: Callable[[], nn.Module], state: Mapping[str, Tensor], source: str
    ) -> None:
        """For a model that is still untrained. Building it with one more class shows which tensors are its head."""
        with torch.random.fork_rng(devices=[]):
            head = class_rows.that_differ(model, build_wider())
        fresh = {name: tensor.clone() for name, tensor in model.state_dict().items() if name in head}
        state = with_names_of(model, state, source)
        loaded = transfer(model, state, source)
        same, resized = ([name for name in names if name not in head] for names in (loaded.loaded, loaded.resized))
        terminal.say(f"{source}: {dataclasses.replace(loaded, loaded=same, resized=resized).describe()}")
        self.load(model, state, fresh)

    def _copy_rows(self, name: str, source: Tensor, target: Tensor) -> bool:
        count, published = len(self._classes), len(self._published)
        if not self.rows or source.shape[1:] != target.shape[1:]:
            return False
        each, others = divmod(len(target), count)
        if not others and len(source) == each * published:  # a row for each anchor and class, or four for a box
            layout = _BOX_NUMBERS if "bbox_pred" in name else 1
            source, target = source.unflatten(0, (-1, published, layout)), target.unflatten(0, (-1, count, layout))
        elif len(source) - published == len(target) - count:  # further rows, such as DETR's for no object
            target[count:] = source[published:]
            source, target = source[None], target[None]
        else:
            return False
        target[:, list(self.rows)] = source[:, list(self.rows.values())].to(target.dtype)
        return True


def _rows_by_name(published: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """Without an exact match, case and underscores do not count, and ImageNet's synonyms and ids do."""
    aliases = [name.split(",") for name in published]
    if len(published) == _IMAGENET_CLASSES and any(re.fullmatch(r"n\d{8}", name) for name in classes):
        from timm.data import ImageNetInfo

        aliases = [[*names, synset] for names, synset in zip(aliases, ImageNetInfo().label_names(), strict=True)]
    candidates: dict[str, set[int]] = defaultdict(set)
    for row, names in enumerate(aliases):
        for name in names:
            candidates[_plain(name)].add(row)
    loose = {row: min(found) for row, name in enumerate(classes) if len(found := candidates[_plain(name)]) == 1}
    return loose | class_rows.match(published, classes)


def _plain(name: str) -> str:
    return name.replace("_", " ").strip().casefold()
