"""`export --quantize int8`: an ONNX file in 8 bits, kept only if its validation score holds."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.assembly.trust import admitted
from trainkit.data.inputs.base import named_tensors
from trainkit.engine.scoring import main_metrics
from trainkit.foundations import terminal
from trainkit.foundations.errors import TrainingError, UsageError, in_brief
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
            self._on_training_data = trainer_on(trained, blueprint, data, "train" if data.train else "val")
            self._trainer = trainer_on(trained, blueprint, data, "val")
        self.report = ""

    def replace(self, path: Path) -> None:
        """Put the 8-bit form of this ONNX file in its place."""
        small = path.with_name("int8.onnx")
        try:
            inputs = self._calibration_inputs(path)
            _quantize(path, small, inputs)
            (metric, before), (_, after) = (self._measured(one, inputs[0]) for one in (path, small))
        except Exception as error:  # onnxruntime's have no common class
            raise TrainingError(f"This model does not work in int8: {in_brief(error)}\nDrop --quantize.") from error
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

    def _calibration_inputs(self, path: Path) -> list[dict[str, Any]]:
        """What the task gives the model for some training samples."""
        trainer = self._on_training_data
        inputs: list[dict[str, Any]] = []
        model, loader = _FromFile(path, self._output, trainer.model, inputs.append), trainer.loaders["val"]
        with self._trained.code.at_home(), trainer.session.preparing_batches(self._trained.content["hooks"]):
            parts = loader.calibration(_CALIBRATION_SAMPLES, _SAMPLES_AT_ONCE)
            trainer.evaluator.try_batches(loader, parts, {"val": model})
        return inputs

    def _measured(self, path: Path, batch: Mapping[str, Any]) -> tuple[str, Measured]:
        trainer = self._trainer
        model = _FromFile(path, self._output, trainer.model)
        with self._trained.code.at_home(), trainer.session.preparing_batches(self._trained.content["hooks"]):
            scalars = trainer.evaluator.measure(trainer.loaders["val"], model).scalars
        metric = next(iter(main_metrics(trainer.task, None, scalars)), "loss")
        one = {name: array[:1] for name, array in batch.items()}
        seconds = []
        for _ in range(_TIMED_CALLS):
            start = time.perf_counter()
            model.run(one)
            seconds.append(time.perf_counter() - start)
        return metric, Measured(scalars[metric], path.stat().st_size, statistics.median(seconds))


class _FromFile(nn.Module):
    """Stands in for the model in the task's evaluation."""

    def __init__(
        self, path: Path, output: Output, original: nn.Module, watch: Callable[[Any], None] = lambda _: None
    ) -> None:
        import onnxruntime

        super().__init__()
        self._session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
        self._output, self._watch = output, watch
        self._through_export = getattr(original, "through_export", None)
        if hasattr(original, "count_targets"):  # as a detector has
            self.count_targets = original.count_targets

    def run(self, arrays: Mapping[str, Any]) -> dict[str, Tensor]:
        results = self._session.run(None, {one.name: arrays[one.name] for one in self._session.get_inputs()})
        return {
            one.name: torch.from_numpy(array) for one, array in zip(self._session.get_outputs(), results, strict=True)
        }

    def forward(self, *whole: Any, **named: Any) -> Any:
        if self._through_export:  # the model takes more kinds of input than its file does
            return self._through_export(self._call, *whole, **named)
        return self._call(*whole, **named)

    def _call(self, *whole: Any, **named: Any) -> Any:
        self._watch(arrays := _arrays(whole, named))
        return self._output.as_models_output(self.run(arrays))


def _arrays(whole: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    tensors = named_tensors(map_tensors(whole[0] if whole else named, Tensor.contiguous), "input")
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
