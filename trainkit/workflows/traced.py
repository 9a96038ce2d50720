"""A trained model and its output as one module over plain named tensors, which is what the exporters take."""

from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.data.inputs.base import Example, Input, named_tensors
from trainkit.foundations.errors import UsageError, in_brief
from trainkit.foundations.nested import map_tensors
from trainkit.outputs.base import Output


class Traced(nn.Module):
    """The nesting of the example is rebuilt inside, so the exported file needs none of the user's classes."""

    is_exact = True
    """Whether the model gets the same input in the exported file as in `references`."""

    def __init__(self, model: nn.Module, task: nn.Module | None, output: Output, example: Example) -> None:
        super().__init__()
        self.model = model
        self.task = task
        self.output = output
        self.example = example
        self.eval()
        self.requires_grad_(False)

        self.inputs = named_tensors(example.batch, "input")
        self.axis_names = {name: {0: "batch", **example.free_axes.get(name, {})} for name in self.inputs}
        self.takes_keywords = not isinstance(example.batch, Tensor | list | tuple)
        self.forward = self._forward_with_named_inputs()
        try:
            self.outputs = self.outputs_for(example.batch)
        except (RuntimeError, TypeError, ValueError, IndexError, NotImplementedError) as error:
            cause = in_brief(error)
            raise UsageError(
                f"The model does not run on {_listed(self.inputs, self.axis_names)}: {cause}\n"
                "Give --input-shape, or say how the model is run by defining Task.output."
            ) from None
        if not self.outputs:
            raise UsageError("The model returns no tensor. Say what to export by defining Task.output.")

    def outputs_for(self, batch: Any) -> dict[str, Tensor]:
        return self._named(self.output.traced(self.model, self.task, batch))

    def references(self) -> Iterator[tuple[Any, dict[str, Tensor]]]:
        """Batches of other sizes than the traced one, each with what the exported file must give for it."""
        example = self.example
        for batch in example.others or [example.batch, map_tensors(example.batch, lambda tensor: tensor[:1])]:
            yield batch, self.outputs_for(batch)

    def _named(self, result: Any) -> dict[str, Tensor]:
        named = named_tensors(result, "output")
        return {f"{name}_out" if name in self.inputs else name: tensor for name, tensor in named.items()}

    def _forward_with_named_inputs(self) -> Callable[..., Any]:
        """torch.export names a program's inputs after the signature, and cannot reload one made from `**kwargs`."""
        signature = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self.inputs])

        def forward(*in_order: Tensor, **by_name: Tensor) -> Tensor | dict[str, Tensor]:
            tensors = iter(signature.bind(*in_order, **by_name).args)
            outputs = self.outputs_for(map_tensors(self.example.batch, lambda _: next(tensors)))
            return outputs if len(outputs) > 1 else next(iter(outputs.values()))

        forward.__signature__ = signature  # type: ignore[attr-defined]
        return forward

    def program(self, by_keyword: bool) -> torch.export.ExportedProgram:
        free = torch.export.ShapesCollection()
        for name, tensor in self.inputs.items():
            free[tensor] = dict.fromkeys(self.axis_names[name], torch.export.Dim.DYNAMIC)
        arguments = () if by_keyword else tuple(self.inputs.values())
        return torch.export.export(self, arguments, self.inputs if by_keyword else None, dynamic_shapes=free)

    def describe(self) -> str:
        return f"It takes {_listed(self.inputs, self.axis_names)}, and returns {', '.join(self.outputs)}."


class TracedWithPreprocessing(Traced):
    """From raw input to the user's own terms. Its references go through `predict`'s preprocessing instead."""

    is_exact = False

    def __init__(
        self,
        model: nn.Module,
        task: nn.Module | None,
        output: Output,
        reader: Input,
        example: Example,
        sources: Sequence[Any],
    ) -> None:
        self._reader = reader
        self._sources = sources
        super().__init__(model, task, output, example)
        self.takes_keywords = len(self.inputs) > 1

    def outputs_for(self, batch: Any) -> dict[str, Tensor]:
        return self._finished(self._reader.preprocess(batch), batch)

    def references(self) -> Iterator[tuple[Any, dict[str, Tensor]]]:
        for raw, prepared in self._reader.raw_samples([*self.example.others, *self._sources]):
            yield raw, self._finished(prepared.batch, raw)

    def _finished(self, batch: Any, raw: Any) -> dict[str, Tensor]:
        return self._named(self.output.finished(self.output.traced(self.model, self.task, batch), raw))


def _listed(tensors: dict[str, Tensor], axis_names: dict[str, dict[int, str]]) -> str:
    def shown(name: str, tensor: Tensor) -> str:
        sizes = (axis_names[name].get(axis, str(size)) for axis, size in enumerate(tensor.shape))
        return f"{name} ({'×'.join(sizes)}, {str(tensor.dtype).removeprefix('torch.')})"

    return ", ".join(shown(name, tensor) for name, tensor in tensors.items())
