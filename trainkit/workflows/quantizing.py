"""`export --quantize int8`: an ONNX file in 8 bits, kept only if its validation score holds."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.assembly.trust import admitted
from trainkit.data.inputs.base import named_tensors
from trainkit.engine.scoring import main_metrics
from trainkit.engine.trainer import Trainer
from trainkit.foundations import terminal
from trainkit.foundations.errors import TrainingError, UsageError
from trainkit.foundations.nested import map_tensors
from trainkit.outputs.base import Output
from trainkit.runs.monitor import Monitor
from trainkit.workflows.evaluate import EvalRequest, config_for, leave_out_seen, trainer_on
from trainkit.workflows.trained import Trained

_CALIBRATION_SAMPLES = 128
_SAMPLES_AT_ONCE = 8
_TIMED_CALLS = 30


class Measured(NamedTuple):
    score: float
    size: int
    seconds: float


class Quantizer:
    """It reads the run's data first, so that a mistake shows before the export."""

    def __init__(self, trained: Trained, output: Output, tolerance: float) -> None:
        if type(output).as_models_output is Output.as_models_output:
            raise UsageError("--quantize int8 cannot score this kind of model, so it cannot check the file. Drop it.")
        self._trained, self._output, self._tolerance = trained, output, tolerance
        admitted(trained.config, trained.path, trained.is_trusted)
        keys = ["trainer.device=cpu", "trainer.precision=fp32"]
        with trained.code.at_home():
            blueprint = Blueprint(config_for(trained, EvalRequest(str(trained.path), keys)))
            data = blueprint.data(saved_info=trained.info)
            if data.val is None:
                raise UsageError("--quantize int8 is checked on the validation data, and this run has none. Drop it.")
            leave_out_seen(data, "val", trained.info)
            self._calibration = list(_inputs(trainer_on(trained, blueprint, data, "train" if data.train else "val")))
            self._trainer = trainer_on(trained, blueprint, data, "val")
        self.report = ""

    def replace(self, path: Path) -> None:
        """Put the 8-bit form of this ONNX file in its place."""
        small = path.with_name("int8.onnx")
        _quantize(path, small, self._calibration)
        (metric, before), (_, after) = self._measured(path), self._measured(small)
        is_a_share = Monitor.of_task(self._trainer.task, None, None).mode == "max"
        fall = before.score - after.score if is_a_share else (after.score - before.score) / (abs(before.score) or 1)
        self.report = "\n".join(
            f"{name}: val/{metric} {one.score:.4f}, {terminal.size(one.size)}, {1000 * one.seconds:.2f} ms a sample"
            for name, one in (("fp32", before), ("int8", after))
        )
        if not fall <= self._tolerance:
            raise TrainingError(
                f"In int8, the score is worse by {fall:.4f}, and --tolerance is {self._tolerance:g}, so the file "
                f"was not kept.\n{self.report}"
            )
        small.replace(path)

    def _measured(self, path: Path) -> tuple[str, Measured]:
        trainer = self._trainer
        model = _FromFile(path, self._output, trainer.model)
        with self._trained.code.at_home(), trainer.session.preparing_batches(self._trained.content["hooks"]):
            scalars = trainer.evaluator.measure(trainer.loaders["val"], model).scalars
        metric = next(iter(main_metrics(trainer.task, None, scalars)), "loss")
        one = {name: array[:1] for name, array in self._calibration[0].items()}
        seconds = []
        for _ in range(_TIMED_CALLS):
            start = time.perf_counter()
            model.run(one)
            seconds.append(time.perf_counter() - start)
        return metric, Measured(scalars[metric], path.stat().st_size, statistics.median(seconds))


class _FromFile(nn.Module):
    """Stands in for the model in the task's evaluation."""

    def __init__(self, path: Path, output: Output, original: nn.Module) -> None:
        import onnxruntime

        super().__init__()
        self._session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
        self._output = output
        if hasattr(original, "count_targets"):  # as a detector has
            self.count_targets = original.count_targets

    def run(self, arrays: Mapping[str, Any]) -> dict[str, Tensor]:
        results = self._session.run(None, {one.name: arrays[one.name] for one in self._session.get_inputs()})
        return {
            one.name: torch.from_numpy(array) for one, array in zip(self._session.get_outputs(), results, strict=True)
        }

    def forward(self, *whole: Any, **named: Any) -> Any:
        return self._output.as_models_output(self.run(_arrays(whole[0] if whole else named)))


def _inputs(trainer: Trainer) -> Iterator[dict[str, Any]]:
    parts = trainer.loaders["val"].calibration(_CALIBRATION_SAMPLES, _SAMPLES_AT_ONCE)
    for part in islice(parts, _CALIBRATION_SAMPLES):
        yield _arrays(trainer.task.model_inputs(part.batch))


def _arrays(inputs: Any) -> dict[str, Any]:
    tensors = named_tensors(map_tensors(inputs, Tensor.contiguous), "input")
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _quantize(source: Path, destination: Path, calibration: list[dict[str, Any]]) -> None:
    """A CNN's ranges are calibrated once. A transformer's vary too much, and are measured for each input."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    del model.graph.value_info[:]  # the exporter's shapes contradict those that the quantiser infers
    operators = Counter(node.op_type for node in model.graph.node)
    if operators["Conv"] <= operators["MatMul"]:
        quantization.quantize_dynamic(model, destination, ["MatMul", "Gather"], per_channel=True, reduce_range=True)
    else:
        batches = iter(calibration)
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(batches, None)})
        # 7-bit weights cannot overflow the sums of a CPU without VNNI.
        options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(model, destination, reader(), **options)
    small = onnx.load(destination)
    onnx.helper.set_model_props(small, {entry.key: entry.value for entry in onnx.load(source).metadata_props})
    onnx.save(small, destination)
