"""Copying weights into a model that may differ from the one they came from."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.tensor_files import load_state, read_state_dict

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
    found = {
        name if name in own else _WRAPPERS.sub("", name).replace("._orig_mod.", "."): t for name, t in state.items()
    }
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


def load_file(model: nn.Module, path: str, key: str) -> None:
    source = f"{key}={path}"
    outcome = transfer(model, read_state_dict(Path(path).expanduser()), source)
    terminal.say(f"{source}: {outcome.describe()}")


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each download client has its own exceptions
        cause = " ".join(str(error).split())[:160]
        raise UsageError(
            f"Could not get the pretrained weights of {name}: {cause}\n"
            "Without a network, fetch them elsewhere and set model.weights=/path/to/file, "
            "or start from scratch with model.pretrained=false."
        ) from None
