"""`trainkit export`: writes a portable model, loads it back, and keeps it only if it agrees."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainkit._version import __version__
from trainkit.engine import devices
from trainkit.foundations import files, row_files, terminal
from trainkit.foundations.errors import TrainingError, UsageError, require_packages
from trainkit.workflows.trained import Trained

Runner = Callable[[Tensor], Tensor]
_TOLERANCE = 1e-3  # relative to the largest output


def export(trained: Trained, kind: str, output: Path, input_shape: Sequence[int] | None) -> None:
    row_files.check_destination(output, "--output", suffixes=())
    if output.exists() and output.samefile(trained.path):
        raise UsageError("--output is the weights file itself. Name another.")
    if kind == "onnx":
        require_packages("ONNX export", {name: name for name in ("onnx", "onnxscript", "onnxruntime")})
    shape = tuple(input_shape or trained.info.input_shape or ())
    if not shape and kind != "safetensors":
        raise UsageError(
            "The shape of this model's input was not stored. Give one sample's, as in --input-shape 3,224,224."
        )
    terminal.say(trained.describe())
    model = _Scores(trained.model()).eval().requires_grad_(False)
    devices.set_layout(model, torch.contiguous_format)
    any_size = bool(trained.info.mask_values) and input_shape is None
    with files.atomic_path(output) as temporary:
        if kind == "safetensors":
            _through_safetensors(model.model, temporary, _metadata(trained, shape))
            checked = "every tensor is equal"
        else:
            with _quietly(kind):
                run = _WRITERS[kind](model, shape, any_size, temporary, _metadata(trained, shape))
            checked = f"outputs differ by at most {_compare(model, run, shape, any_size):.1e}"
    terminal.say(f"Wrote {output} ({terminal.size(output.stat().st_size)}) and loaded it back: {checked}.")
    if kind != "safetensors":
        sizes = ("N", shape[0], "H", "W") if any_size else ("N", *shape)
        terminal.say(f"It takes {'×'.join(map(str, sizes))} floats, prepared as its metadata says, and returns scores.")


class _Scores(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.model(inputs)
        output = output.get("out") if isinstance(output, Mapping) else output
        if not isinstance(output, Tensor):
            raise UsageError("Only a model that returns one tensor can be exported so. Use --format safetensors.")
        return output


def _metadata(trained: Trained, shape: tuple[int, ...]) -> dict[str, str]:
    info = trained.info
    facts = {
        "trainkit": __version__,
        "model": trained.config["model"],
        "classes": info.classes,
        "multi_label": info.multi_label,
        "preprocessing": info.preprocessing and asdict(info.preprocessing),
        "input_shape": shape or None,
        "mask_values": info.mask_values,
    }
    return {name: json.dumps(value) for name, value in facts.items() if value is not None}


def _program(model: nn.Module, shape: tuple[int, ...], any_size: bool) -> Any:
    free = torch.export.Dim.AUTO
    dimensions = {0: torch.export.Dim.DYNAMIC, **({2: free, 3: free} if any_size else {})}
    return torch.export.export(model, (torch.randn(2, *shape),), dynamic_shapes=(dimensions,))


def _through_onnx(
    model: nn.Module, shape: tuple[int, ...], any_size: bool, path: Path, metadata: dict[str, str]
) -> Runner:
    import onnxruntime

    names = {0: "batch", **({2: "height", 3: "width"} if any_size else {})}
    program: Any = torch.onnx.export(
        _program(model, shape, any_size),
        input_names=["input"],
        output_names=["scores"],
        dynamic_shapes=(names,),
        dynamo=True,
        verbose=False,
    )
    program.model.metadata_props.update(metadata)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    path.write_bytes(program.model_proto.SerializeToString())
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda inputs: torch.from_numpy(session.run(None, {"input": inputs.numpy()})[0])


def _through_pt2(
    model: nn.Module, shape: tuple[int, ...], any_size: bool, path: Path, metadata: dict[str, str]
) -> Runner:
    with path.open("wb") as file:
        torch.export.save(_program(model, shape, any_size), file, extra_files=metadata)
    return torch.export.load(io.BytesIO(path.read_bytes())).module()


_WRITERS = {"onnx": _through_onnx, "pt2": _through_pt2}


def _through_safetensors(model: nn.Module, path: Path, metadata: dict[str, str]) -> None:
    from safetensors.torch import load_file, save_file

    state = model.state_dict()
    save_file({name: t.clone(memory_format=torch.contiguous_format) for name, t in state.items()}, path, metadata)
    loaded = load_file(path)
    if loaded.keys() != state.keys() or not all(torch.equal(loaded[name], tensor) for name, tensor in state.items()):
        raise TrainingError("The file did not read back as it was written, and was not kept.")


def _compare(model: nn.Module, run: Runner, shape: tuple[int, ...], any_size: bool) -> float:
    """On other batch sizes, and other image sizes, than the one that was traced."""
    generator, worst = torch.Generator().manual_seed(0), 0.0
    for size in (1, *shape), (3, shape[0], shape[1] + 37, shape[2] + 70) if any_size else (3, *shape):
        inputs = torch.randn(size, generator=generator)
        with _quietly("the written model"):
            expected, found = model(inputs), run(inputs)
        difference = float((expected - found).abs().max()) if expected.shape == found.shape else float("inf")
        if not difference <= _TOLERANCE * max(float(expected.abs().max()), 1):
            raise TrainingError(f"The exported model differs from the original by {difference:.3g}, and was not kept.")
        worst = max(worst, difference)
    return worst


@contextmanager
def _quietly(what: str) -> Iterator[None]:
    """The exporters are talkative, and their errors run to pages."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except (UsageError, OSError):
        raise
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise TrainingError(f"The export failed in {what}: {cause}\nTry --input-shape, or another --format.") from None
    finally:
        logging.disable(logging.NOTSET)
