from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from PIL import Image
from torch import Tensor

from trainkit.data.image.tiles import Tile
from trainkit.data.inputs.base import Input, Item, Prepared
from trainkit.data.pictures import captioned
from trainkit.data.portable import Portable, remade
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import call_model, scores_of
from trainkit.foundations.nested import leaves, map_tensors, tensors_in, to_cpu
from trainkit.metrics.base import Record
from trainkit.outputs.destination import Destination, Writer

Captioned = tuple[Tensor, str]
Tensors = Mapping[str, Tensor]


class Output(Portable):
    """What comes out of a trained model. The base class gives the raw output, and writes a row for each sample.

    Weights files store it as its name and its constructor's arguments. Those must be plain values, tensors or the
    data's `preprocessing`.
    """

    usage = "predictions.csv"
    """The `--output` in the `predict` command that a run suggests. Empty if the writer can print instead."""

    options: Sequence[str] = ()
    """Which of `Destination`'s options the writer follows, and `embeddings` if there are any. Others are refused."""

    adjustable: Sequence[str] = ()
    """The constructor's arguments that `predict`'s flags, or a call of the loaded model, may change."""

    ignores_the_task = False
    """Set it to true if the task's own layers only serve training, so that predictions may leave them out."""

    def input(self) -> Input | None:
        """The input that a prediction starts from, such as a GAN's noise. None means the data's own."""
        return None

    def from_validation(self, scores: Mapping[str, float]) -> Mapping[str, Any]:
        """Constructor's arguments that follow from the latest validation scores of the weights that are saved."""
        return {}

    def adjusted(self, options: Mapping[str, Any]) -> "Output":
        """Another like it, with some of its `adjustable` arguments changed."""
        return remade(self, options)

    def run(self, model: Any, task: Any, batch: Any) -> Any:
        """Tensors for a batch of inputs, without gradients. This is what `export` traces."""
        return call_model(model, batch)

    def decode(self, raw: Any, prepared: Prepared) -> Any:
        """A result for each of `prepared.items`. A ready batch has no items, and its caller gets what this returns."""
        raw = to_cpu(raw)
        if not prepared.items:
            return raw
        return [_sample(raw, row, len(prepared.items)) for row in range(len(prepared.items))]

    def to_json(self, result: Any) -> Mapping[str, Any]:
        """One of `decode`'s results as plain values by name. Files and Python both get their rows from this."""
        return _plain(result if isinstance(result, Mapping) else {"prediction": result})

    def served(self, result: Any) -> Mapping[str, Any]:
        """What `serve` answers."""
        return self.to_json(result)

    def plot(self, item: Item, result: Any) -> Image.Image:
        """The result, drawn on its image if there is one."""
        lines = [f"{name}: {value}" for name, value in self.to_json(result).items()]
        return captioned(item.original and item.original(), lines)

    def merged(self, item: Item, parts: Iterable[tuple[Tile, Any]], whole: Callable[[], Any]) -> Any:
        """With `tile` among the options: an image's result from those of its tiles. `whole` predicts it untiled."""
        raise UsageError(f"--tile needs {type(self).__name__}.merged(item, parts, whole). Define it, or drop the flag.")

    def writer(self, destination: Destination) -> Writer:
        """A context manager that yields `write(item, result)`.

        `destination.rows(function)` writes CSV or JSON Lines, and `destination.pictures(function)` writes a folder
        of PNG files. The function takes `(item, result)`, and returns a dict or a picture. `destination.path` is the
        `--output` itself.
        """
        return destination.rows(lambda _, result: self.to_json(result), self.csv_rows)

    def compare(self, record: Record, keys: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        """A row for each sample of an evaluated batch, for `eval --save`. `keys` name what the step gave."""
        columns = {key: record[key] for key in keys}
        count = len(record["index"])
        for row in range(count):
            yield _plain(_sample(columns, row, count))

    def csv_rows(self, row: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        """What a row of `to_json` or of `compare` becomes in a CSV file."""
        yield row

    def annotate(self, pictures: Sequence[Tensor], batch: Any) -> list[Captioned]:
        """The pictures of a training batch with its targets shown, for `check`."""
        return [(picture, "") for picture in pictures]

    def unmirror(self, raw: Any) -> Tensor:
        """The model's output for mirrored images, as it would be for the originals, for `eval --flip`."""
        raise UsageError(f"--flip needs {type(self).__name__}.unmirror(raw). Define it, or drop the flag.")

    def traced(self, model: Any, task: Any, batch: Any) -> Any:
        """What an exported model computes."""
        return self.exported(self.run(model, task, batch))

    def exported(self, raw: Any) -> Any:
        """The part of `run`'s result that an exported model returns."""
        return raw

    def as_models_output(self, exported: Tensors) -> Any:
        """Undoes `exported`, so that the task can score an exported file, as `--quantize int8` does."""
        raise NotImplementedError

    def comparable(self, expected: Tensors, found: Tensors) -> tuple[Tensors, Tensors]:
        """The original's and the exported model's results, so arranged that they must agree number by number."""
        return expected, found

    def finished(self, exported: Any, raw_input: Any) -> Any:
        """For `export --with-preprocessing`: from what `traced` gives to the user's own terms, such as probabilities.

        `raw_input` is the batch before preprocessing. For images, it has N×H×W×C `pixels`.
        """
        return exported

    def metadata(self) -> Mapping[str, Any]:
        """What a user of the exported file must know to read its output."""
        return {}


class Scores(Output):
    """The model's own output, for a task that declares none."""

    options: Sequence[str] = ("embeddings",)

    def unmirror(self, raw: Any) -> Tensor:
        scores = scores_of(raw)
        if not isinstance(scores, Tensor):
            raise UsageError("--flip needs a model that returns one tensor of scores.")
        is_a_map = scores.ndim == 4
        return scores.flip(-1) if is_a_map else scores

    def exported(self, raw: Any) -> Any:
        scores = scores_of(raw)
        return {"scores": scores} if isinstance(scores, Tensor) else raw

    def as_models_output(self, exported: Tensors) -> Any:
        return exported.get("scores", exported)


def _sample(value: Any, row: int, count: int) -> Any:
    """One of `count` samples' share. A list has an entry for each sample, unless its tensors have a row for each."""
    if isinstance(value, Mapping):
        return {key: _sample(item, row, count) for key, item in value.items()}
    if isinstance(value, list | tuple) and len(value) == count:
        tensors = tensors_in(value)
        if not tensors or any(tensor.shape[:1] != (count,) for tensor in tensors):
            return value[row]
    return map_tensors(value, lambda tensor: tensor[row] if tensor.shape[:1] == (count,) else tensor)


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without objects that have no place in a table, such as a model's cache."""
    plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in leaves(values)}
    return {key: value for key, value in plain.items() if isinstance(value, str | int | float | list | tuple)}
