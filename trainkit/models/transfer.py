"""Copying weights into a model that may differ from the one they came from."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor, nn

from trainkit.foundations.errors import UsageError, in_brief, listing
from trainkit.foundations.tensor_files import load_state

_WRAPPERS = re.compile(r"^(?:module\.|_orig_mod\.)+")


@dataclass(frozen=True)
class Transfer:
    loaded: list[str]
    resized: list[str]
    missing: list[str]
    unused: list[str]

    def describe(self) -> str:
        notes = [
            (self.resized, "of another size, so re-initialised"),
            (self.missing, "not in the file, so left as initialised"),
            (self.unused, "in the file but not in the model"),
        ]
        details = "".join(f"\n  {reason}: {listing(names, most=4)}" for names, reason in notes if names)
        return f"{len(self.loaded)} tensors loaded{details}"


def transfer(model: nn.Module, state: Mapping[str, Tensor], source: str) -> Transfer:
    """Load every tensor whose name and shape match."""
    own = model.state_dict()
    found = with_names_of(model, state, source)
    matching = {name: tensor for name, tensor in found.items() if name in own and own[name].shape == tensor.shape}
    if not any(tensor.ndim for tensor in matching.values()):
        raise UsageError(
            f"{source}: no tensor fits the model. The file has {listing(found, most=3)}; "
            f"the model has {listing(own, most=3)}. Is it the same architecture?"
        )
    load_state(model, matching, strict=False)
    return Transfer(
        loaded=list(matching),
        resized=[name for name in found if name in own and name not in matching],
        missing=[name for name in own if name not in found and not name.endswith("num_batches_tracked")],
        unused=[name for name in found if name not in own],
    )


def with_names_of(model: nn.Module, state: Mapping[str, Tensor], source: str) -> dict[str, Tensor]:
    """`state` without the prefixes that wrappers add: DDP's, `torch.compile`'s, or a Lightning module's attribute."""
    own = model.state_dict()
    found = {name if name in own else _unwrapped(name): tensor for name, tensor in state.items()}
    prefix = _shared_prefix(found, own, source)
    return {name.removeprefix(prefix): tensor for name, tensor in found.items()}


def _unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name).replace("._orig_mod.", ".")


def _shared_prefix(found: Mapping[str, Tensor], own: Mapping[str, Tensor], source: str) -> str:
    """The one under which most tensors fit. A few chance fits, such as a block's `bn1`, do not make one."""
    fits: Counter[str] = Counter()
    for name, tensor in found.items():
        for start in 0, *(dot.end() for dot in re.finditer(r"\.", name)):
            if name[start:] in own and own[name[start:]].shape == tensor.shape:
                fits[name[:start]] += 1
    most = max(fits.values(), default=0)
    best = [prefix for prefix, count in fits.items() if count == most]
    if not best or "" in best:
        return ""

    def holds_the_model(prefix: str) -> bool:
        named_alike = sum(f"{prefix}{name}" in found for name in own)
        return 2 * named_alike > len(own) or all(name.startswith(prefix) for name in found)

    best = list(filter(holds_the_model, best))
    if "model." in best:
        return "model."
    if len(best) > 1:
        raise UsageError(
            f"{source} holds several models that fit, under {listing(best)} "
            "Save the state dict of the one that you want, and give that file."
        )
    return best[0] if best else ""


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each download client has its own exceptions
        raise UsageError(
            f"Could not get the pretrained weights of {name}: {in_brief(error, 160)}\n"
            "Without a network, fetch them elsewhere and set model.weights=/path/to/file, "
            "or start from scratch with model.pretrained=false."
        ) from None
