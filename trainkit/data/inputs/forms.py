"""The form of a model's input as plain values: its nesting, and each tensor's type, shape and range.

A weights file holds this instead of real samples, so that sharing a model shares no data.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from trainkit.foundations import registry
from trainkit.foundations.nested import fields_of, leaves, tensors_in

Form = dict[str, Any]
_MOST_COLUMNS = 1024


def form_of(value: Any) -> Form:
    """Waits for the device, to learn which integers are valid."""
    if isinstance(value, Tensor):
        return {"tensor": _describe(value)}
    if isinstance(value, Mapping):
        return {"mapping": {str(key): form_of(item) for key, item in value.items()}}
    if not tensors_in(value):
        return {"value": value if type(value) in (bool, int, float) else None}
    fields = value._asdict() if hasattr(value, "_fields") else fields_of(value)
    if fields is None:
        return {"sequence": [form_of(item) for item in value]}
    target = f"{type(value).__module__}.{type(value).__qualname__}"
    return {"_target_": target, "fields": {name: form_of(item) for name, item in fields.items()}}


def with_keys(form: Form, inputs: Any, batch: Any) -> Form:
    """Notes where in a training batch each tensor of the input is, if the batch holds it as it is."""
    keys = {id(leaf): key for key, leaf in leaves(batch)}
    for described, tensor in zip(tensor_forms(form), tensors_in(inputs), strict=False):
        if keys.get(id(tensor)):
            described["key"] = keys[id(tensor)]
    return form


def picked_from(form: Form, batch: Any) -> Any:
    """The input within a batch like those of training. None if this is no such batch."""
    found = dict(leaves(batch))
    wanted = [described.get("key") for described in tensor_forms(form)]
    if not wanted or not all(isinstance(found.get(key), Tensor) for key in wanted):  # type: ignore[arg-type]
        return None
    return _filled(form, lambda described: found[described["key"]])


def tensor_forms(form: Form) -> list[Form]:
    """In the order of `tensors_in`."""
    if "tensor" in form:
        return [form["tensor"]]
    children = form.get("sequence") or (form.get("mapping") or form.get("fields") or {}).values()
    return [found for child in children for found in tensor_forms(child)]


def note_varying_axes(form: Form, value: Any) -> None:
    """Mark the axes in which another batch differs from the one that gave the form."""
    for described, tensor in zip(tensor_forms(form), tensors_in(value), strict=False):
        sizes = zip(described["shape"], tensor.shape[1:], strict=False)
        varying = {axis for axis, (first, now) in enumerate(sizes, start=1) if first != now}
        described["varying_axes"] = sorted(varying.union(described.get("varying_axes", ())))


def made_up(form: Form, samples: int, generator: torch.Generator, shortened_by: int = 0) -> Any:
    """A batch of random values in this form. `shortened_by` applies to its free axes."""
    return _filled(form, lambda described: _random(described, samples, generator, shortened_by))


def _filled(form: Form, tensor_for: Callable[[Form], Tensor]) -> Any:
    def make(node: Form) -> Any:
        if "tensor" in node:
            return tensor_for(node["tensor"])
        if "mapping" in node:
            return {key: make(item) for key, item in node["mapping"].items()}
        if "sequence" in node:
            return [make(item) for item in node["sequence"]]
        if "fields" in node:
            kind = registry.resolve("", node["_target_"], "The class of the model's input")
            return kind(**{name: make(item) for name, item in node["fields"].items()})
        return node["value"]

    return make(form)


def open_axes(described: Form) -> list[int]:
    """Those that varied, and the length of rows of integers: tokens may all have been padded alike."""
    may_be_tokens = "lowest" in described and len(described["shape"]) == 1 and described["shape"][0] > 2
    return sorted({*described.get("varying_axes", ()), *([1] if may_be_tokens else [])})


def _describe(tensor: Tensor) -> Form:
    described: Form = {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape[1:])}
    if tensor.is_floating_point() or tensor.is_complex() or not tensor.numel():
        return described
    values = tensor.cpu().to_dense().long()
    # The columns of a table each have their own range.
    columns = values if values.ndim == 2 and values.shape[1] <= _MOST_COLUMNS else values.reshape(-1, 1)
    return described | {"lowest": columns.amin(0).tolist(), "highest": columns.amax(0).tolist()}


def _random(described: Form, samples: int, generator: torch.Generator, shortened_by: int) -> Tensor:
    shape = [samples, *described["shape"]]
    if "lowest" in described:
        lowest, highest = (torch.tensor(described[end]) for end in ("lowest", "highest"))
        values = lowest + torch.randint(2**62, shape, generator=generator) % (highest - lowest + 1)
        if values.ndim == 2:
            values[:, 0] = highest[0]  # a mask that hides a whole sample would give NaN
    else:
        values = torch.randn(shape, generator=generator)
    for axis in open_axes(described):
        values = values.narrow(axis, 0, max(shape[axis] - shortened_by, 1))
    return values.to(getattr(torch, described["dtype"])).contiguous()
