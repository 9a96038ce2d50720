"""`trainkit export`: writes a portable model, loads it back, and keeps it only if it agrees."""

import io
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainkit._version import __version__
from trainkit.data.inputs.base import Example, Input, named_tensors
from trainkit.data.inputs.tensors import Tensors
from trainkit.engine import devices
from trainkit.foundations import env_vars, files, output_files, row_files, tensor_files, terminal
from trainkit.foundations.errors import TrainingError, UsageError, in_brief, require_packages
from trainkit.foundations.paths import with_ending, without_folders
from trainkit.models.hf.base import Pretrained
from trainkit.workflows import model_card
from trainkit.workflows.quantizing import Quantizer
from trainkit.workflows.traced import Traced, TracedWithPreprocessing
from trainkit.workflows.trained import Trained

Runner = Callable[[Mapping[str, Tensor]], Sequence[Tensor]]
"""Runs the written file on named inputs."""

_TOLERANCE = 1e-3  # relative to the largest output
_TOLERANCE_AFTER_RESIZING = 1e-2  # a rare pixel may round the other way
_FILES_CHECKED = 16
_MOST_ONNX_BYTES = 1_900_000_000  # protobuf's limit is 2 GB, with the graph


class _ExportFailed(TrainingError):
    pass


def export(
    trained: Trained,
    kind: str,
    output: Path,
    input_shape: Sequence[int] | None,
    with_preprocessing: bool = False,
    check_on: Sequence[str] = (),
    int8_tolerance: float | None = None,
) -> None:
    row_files.check_destination(output, "--output", suffixes=())
    if output.exists() and output.samefile(trained.path):
        raise UsageError("--output is the weights file itself. Name another.")
    if kind == "onnx":
        require_packages("ONNX export", {name: name for name in ("onnx", "onnxscript", "onnxruntime")})
    terminal.say(trained.describe())
    model = trained.model()
    pipeline = trained.pipeline()
    facts = {
        "trainkit": __version__,
        "model": json.loads(without_folders(json.dumps(trained.config["model"]))),
        "classes": trained.info.classes,
        "multi_label": trained.info.multi_label,
        "input_shape": input_shape or trained.info.input_shape,
        "with_preprocessing": with_preprocessing or None,
        **env_vars.unfilled({**pipeline.input.metadata(), **pipeline.output.metadata()}),
    }
    if kind == "safetensors":  # other formats have it built in
        facts["temperature"] = (trained.content["output"] or {}).get("temperature") if trained.info.classes else None
    metadata = {name: json.dumps(value) for name, value in facts.items() if value is not None}

    if kind == "safetensors":
        if "sha256" in (trained.info.base_model or {}):
            raise UsageError("A LoRA run holds only adapters. Use --format hf, which merges them into their base.")
        task_state = pipeline.task.state_dict(prefix="task.") if pipeline.task else {}
        _write_safetensors(model.state_dict() | task_state, output, metadata)
        _say_written(output, "every tensor is equal")
        model_card.write_beside(output, trained, facts, "", model_card.safetensors_snippet(output.name))
        return
    quantizer = None if int8_tolerance is None else Quantizer(trained, pipeline.output, int8_tolerance)
    if isinstance(model, Pretrained):
        model.widen()
    devices.set_layout(model, torch.contiguous_format)
    if with_preprocessing:
        example = pipeline.input.raw_example()
        data = env_vars.filled(trained.config["data"]) if trained.is_trusted else trained.config["data"]
        sources = _sources_to_check_on(pipeline.input, check_on, data, output)
        traced: Traced = TracedWithPreprocessing(
            model, pipeline.task, pipeline.output, pipeline.input, example, sources
        )
        difference = _write_checked(_WRITERS[kind], traced, output, metadata)
        checked = f"on {len(sources)} real file(s) and made-up ones, it is within {difference:.1e} of predict"
    else:
        example = _example(pipeline.input, input_shape)
        traced = Traced(model, pipeline.task, pipeline.output, example)
        try:
            difference = _write_checked(_WRITERS[kind], traced, output, metadata, quantizer)
        except _ExportFailed:
            if not any(example.free_axes.values()):
                raise
            traced = Traced(model, pipeline.task, pipeline.output, Example(example.batch))
            difference = _write_checked(_WRITERS[kind], traced, output, metadata, quantizer)
            terminal.warn("The model does not export for inputs of any size, so only the batch size is free.")
        checked = "its validation score holds" if quantizer else f"outputs differ by at most {difference:.1e}"
    _say_written(output, checked)
    interface = "\n".join([traced.describe(), *([quantizer.report] if quantizer else [])])
    terminal.say(interface)
    snippet = model_card.traced_snippet(kind, output.name, traced.example, facts, traced.takes_keywords)
    model_card.write_beside(output, trained, facts, interface, snippet)


def _sources_to_check_on(reader: Input, typed: Sequence[str], data: Mapping[str, Any], output: Path) -> list[Any]:
    """Those that the user names, or else a few of the training files."""
    if typed:
        return list(reader.find(typed, skip=output))
    found: Sequence[str] = ()
    if isinstance(root := data.get("root") or data.get("labels"), str) and os.path.exists(root):  # noqa: PTH110
        with suppress(UsageError):  # such as a folder of shards
            found = reader.find([root if Path(root).is_dir() else str(Path(root).parent)], skip=output)
    spread = [found[place] for place in range(0, len(found), -(-len(found) // _FILES_CHECKED) or 1)]
    readable = list(dict.fromkeys(item.source for item in reader.read(spread) if not item.problem))
    if not readable:
        terminal.warn("The training files are not here to check the export on. Name some files with --check-on.")
    return readable


def _example(declared: Any, shape: Sequence[int] | None) -> Example:
    """`shape` replaces one sample's, and keeps its type."""
    if shape is None:
        return declared.example()
    described = (declared.form or {}).get("tensor", {}) if isinstance(declared, Tensors) else {}
    if "lowest" not in described:
        return Tensors.of_shape(shape).example()
    whole_range = {"lowest": [min(described["lowest"])], "highest": [max(described["highest"])]}
    return Tensors({"tensor": {"dtype": described["dtype"], "shape": list(shape), **whole_range}}).example()


def _write_checked(
    write: Callable[..., Runner],
    traced: Traced,
    output: Path,
    metadata: dict[str, str],
    quantizer: Quantizer | None = None,
) -> float:
    """Returns the largest difference from the original, on other sizes than the ones that were traced."""
    worst = 0.0
    with _staged(output) as staged, _quietly():
        run = write(traced, staged, metadata)
        for batch, reference in traced.references():
            given = dict(zip(reference, run(named_tensors(batch, "input")), strict=True))
            expected, found = traced.output.comparable(reference, given)
            worst = max(worst, *(checked_difference(expected[name], found[name], traced.is_exact) for name in expected))
        if quantizer:
            quantizer.replace(staged)
    return worst


@contextmanager
def _staged(output: Path) -> Iterator[Path]:
    """A place to write under the final name, by which a large ONNX file refers to its weights."""
    weights = _weights_beside(output)
    with files.writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=files.PARTIAL, dir=output.parent) as folder:
            yield Path(folder, output.name)
            has_weights = Path(folder, weights.name).exists()
            for path in [weights, output] if has_weights else [output]:
                with output_files.replacing(path) as temporary:
                    Path(folder, path.name).replace(temporary)
    if has_weights:
        terminal.say(f"ONNX files hold at most 2 GB, so the weights are in {weights}. Keep the two together.")


def _weights_beside(output: Path) -> Path:
    return with_ending(output, ".data")


def checked_difference(expected: Tensor, found: Tensor, is_exact: bool = True, tolerance: float | None = None) -> float:
    """Unless the inputs were exactly the same, whole numbers such as a mask's count by the share that differs."""
    if expected.shape != found.shape:
        raise _ExportFailed(f"The exported model gives the shape {tuple(found.shape)}, and was not kept.")
    if not is_exact and not expected.is_floating_point():
        expected, found = torch.zeros(()), (expected != found).double().mean().nan_to_num()
    expected, found = expected.double(), found.double()
    is_same = (expected == found) | (expected.isnan() & found.isnan())  # masked scores are infinite
    differences = torch.where(is_same, 0, expected - found).abs()
    difference = float(differences.max()) if differences.numel() else 0.0
    largest = float(expected.nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0.0
    tolerance = tolerance or (_TOLERANCE if is_exact else _TOLERANCE_AFTER_RESIZING)
    if not difference <= tolerance * max(largest, 1):
        raise _ExportFailed(f"The exported model differs from the original by {difference:.3g}, and was not kept.")
    return difference


def _write_onnx(traced: Traced, path: Path, metadata: dict[str, str]) -> Runner:
    import onnx_ir
    import onnxruntime

    program: Any = torch.onnx.export(
        traced.program(by_keyword=False),
        input_names=list(traced.inputs),
        output_names=list(traced.outputs),
        dynamic_shapes=tuple(traced.axis_names.values()),
        dynamo=True,
        verbose=False,
    )
    program.model.metadata_props.update(metadata)
    for graph in program.model.graph, *program.model.functions.values():
        for node in graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
    size = sum(value.const_value.nbytes for value in program.model.graph.initializers.values())
    weights = _weights_beside(path).name if size > _MOST_ONNX_BYTES else None
    onnx_ir.save(program.model, path, format="protobuf", external_data=weights)
    session = onnxruntime.InferenceSession(path if weights else path.read_bytes(), providers=["CPUExecutionProvider"])

    def run(inputs: Mapping[str, Tensor]) -> list[Tensor]:
        arrays = {wanted.name: inputs[wanted.name].numpy() for wanted in session.get_inputs()}
        return [torch.from_numpy(array) for array in session.run(None, arrays)]

    return run


def _write_pt2(traced: Traced, path: Path, metadata: dict[str, str]) -> Runner:
    by_keyword = traced.takes_keywords
    content = io.BytesIO()  # torch's writer aborts the process if a write fails
    program = traced.program(by_keyword)
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it has this machine's paths
    torch.export.save(program, content, extra_files=metadata)
    path.write_bytes(content.getbuffer())
    content.close()
    module = torch.export.load(io.BytesIO(path.read_bytes())).module()

    def run(inputs: Mapping[str, Tensor]) -> list[Tensor]:
        result = module(**inputs) if by_keyword else module(*inputs.values())
        return [result] if isinstance(result, Tensor) else list(result.values())

    return run


_WRITERS = {"onnx": _write_onnx, "pt2": _write_pt2}


def _write_safetensors(state: Mapping[str, Tensor], output: Path, metadata: dict[str, str]) -> None:
    from safetensors.torch import save

    with output_files.replacing(output) as path:
        # The library's own writer takes only UTF-8 paths, and hides why a write failed.
        separate = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
        path.write_bytes(save(separate, metadata))
        loaded = tensor_files.read(path)
        if loaded.keys() != state.keys() or not all(torch.equal(loaded[name], t) for name, t in state.items()):
            raise TrainingError("The file did not read back as it was written, and was not kept.")


def _say_written(output: Path, checked: str) -> None:
    terminal.say(f"Wrote {output} ({terminal.size(output.stat().st_size)}) and loaded it back: {checked}.")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters are talkative, and their errors run to pages."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except (UsageError, TrainingError, OSError):
        raise
    except Exception as error:
        cause = in_brief(error.__cause__ or error, 400)
        raise _ExportFailed(f"The export failed: {cause}\nTry --input-shape, or another --format.") from None
    finally:
        logging.disable(logging.NOTSET)
