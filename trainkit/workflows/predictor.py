"""`trainkit.load`: a trained model, between the input and the output that its run declared."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import groupby, islice, tee
from pathlib import Path
from typing import Any

import torch

from trainkit.data.inputs.base import Item, Prepared
from trainkit.data.inputs.images import Images
from trainkit.data.inputs.tables import BLANK, FileOptions, TableInput
from trainkit.data.inputs.texts import ChatPrompts
from trainkit.data.portable import remade
from trainkit.data.readers.rows import BadRow
from trainkit.engine import backend_flags, devices
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.heads import watching_the_head
from trainkit.foundations.nested import to_device
from trainkit.foundations.seeds import globals_preserved
from trainkit.models.hf.base import Pretrained
from trainkit.outputs.destination import row_of
from trainkit.outputs.generation import Generated
from trainkit.outputs.results import with_origin
from trainkit.outputs.streaming import AnswerStream
from trainkit.tasks.frozen import frozen_models
from trainkit.workflows.familiar import Familiar, measuring_once
from trainkit.workflows.published import open_model
from trainkit.workflows.trained import Trained

_SMALLEST_TILE = 32


class Predictor:
    """Call it with one source for one result, or with a list for a list.

    For images, a source is a path, a file's bytes, a PIL image, a C×H×W tensor or an H×W×C array. The last two
    hold plain pixels, as the training files did. If those had 8 bits, they may also be floats from 0 to 1.
    A model whose data came from `data=custom` takes a batch as it did in training. For text, a source is a string,
    a chat's list of messages, or the `Path` of a file.

    A table, as a DataFrame, a dict of columns or a file, gives a list, with None for each row that cannot be read.
    """

    def __init__(
        self, trained: Trained, device: str = "auto", batch_size: int | None = None, files: FileOptions | None = None
    ) -> None:
        self.device = devices.pick(device, "device")
        self._precision = trained.precision_on(self.device)
        self._tf32 = trained.config["trainer"].get("tf32", True)
        self._code = trained.code
        self._familiar: Familiar | None = None
        self._tile: int | bool = False
        with globals_preserved(), self._code.in_use():
            self.model = trained.model()
            if isinstance(self.model, Pretrained):
                self.model.prepare_to_predict(self.device)
            self.model.to(self.device)
            self.input, self.output, task = trained.pipeline()
        if files and isinstance(self.input, TableInput):
            self.input.file_options = files
        elif files and (files.encoding or files.sheet):
            option = files.prefix + ("encoding" if files.encoding else "sheet")
            raise UsageError(f"This model reads no tables, so {option} has no meaning. Drop it.")
        self._task = None if task is None else task.to(self.device)
        for frozen in () if task is None else frozen_models(task):
            frozen.to(self.device)
        self.batch_size = (batch_size or trained.evaluated_with["batch_size"]) if self.input.takes_batches else 1
        self._measure_familiar = measuring_once(trained, self.model, self.device)
        self.classes = list(trained.info.classes or ())

    def __call__(self, given: Any, **options: Any) -> Any:
        """Predict. The options are `threshold`, `unknown`, `tile` and `role`, as on the command line.

        A language model takes `max_tokens`, `temperature`, `top_k` and `seed`. Most results have `to_json()` and
        `plot()`.
        """
        with self._code.in_use():
            return self.adjusted(options)._answer(given)

    def rows(self, given: Any, **options: Any) -> list[dict[str, Any]]:
        """The rows that `predict` would write to a `.jsonl` file."""
        with self._code.in_use():
            model = self.adjusted(options)
            found = model.results(model.input.read([given] if self.input.is_one(given) else given))
            return [
                row_of(item, {"problem": item.problem} if item.problem else model.output.to_json(result))
                for item, result in found
            ]

    @property
    def adjustable(self) -> list[str]:
        own = {"unknown", "tile"} if isinstance(self.input, Images) else {"unknown"}
        return [*self.input.adjustable, *self.output.adjustable, *own.intersection(self.output.options)]

    @property
    def is_chat(self) -> bool:
        return isinstance(self.input, ChatPrompts) and isinstance(self.output, Generated)

    def stream(self, messages: Any, tools: Any = None, **options: Any) -> AnswerStream:
        """A chat model's answer to a text or to a list of messages, piece by piece. Leaving the loop stops the model.

        Afterwards the stream has `text`, `prompt_tokens`, `answer_tokens` and `is_complete`.
        """
        reader, output = self.input, self.adjusted(options).output
        if not (isinstance(reader, ChatPrompts) and isinstance(output, Generated)):
            raise UsageError("This is not a chat model. Train one with experiment=sft, or use predict.")
        try:
            prompt = reader.encode(reader.given(messages, tools))
        except BadRow as problem:
            raise UsageError(f"This chat cannot be answered: {problem}") from problem

        def generate(watch: Callable[[int], None]) -> None:
            with torch.no_grad(), self._as_evaluated():
                output.continuations(self.model, [to_device(torch.tensor(prompt), self.device)], watch)

        return AnswerStream(generate, output, len(prompt))

    def adjusted(self, options: Mapping[str, Any]) -> "Predictor":
        """The same model, with some arguments of its input or output changed."""
        if not options:
            return self
        if unknown := [name for name in options if name not in self.adjustable]:
            raise UsageError(f"{unknown[0]} has no meaning for this model's predictions. Drop it.")
        other = copy.copy(self)
        if own := {name: value for name, value in options.items() if name in self.output.adjustable}:
            other.output = self.output.adjusted(own)
        if own := {name: value for name, value in options.items() if name in self.input.adjustable}:
            other.input = remade(self.input, own)
            if isinstance(self.input, TableInput):
                other.input.file_options = self.input.file_options  # type: ignore[attr-defined]
        other._tile = options.get("tile", self._tile)
        if not isinstance(other._tile, bool) and not (isinstance(other._tile, int) and other._tile >= _SMALLEST_TILE):
            raise UsageError(f"A tile's size must be a whole number of pixels, at least {_SMALLEST_TILE}.")
        if "unknown" in options:
            with backend_flags.with_tf32(self.device, self._tf32):
                other._familiar = self._measure_familiar() if options["unknown"] else None
        return other

    @contextmanager
    def _as_evaluated(self) -> Iterator[None]:
        with backend_flags.with_tf32(self.device, self._tf32), devices.autocast(self.device, self._precision):
            yield

    def _answer(self, given: Any) -> Any:
        if self.input.is_batch(given):
            picked = self.input.picked_from(given)
            return self.run(Prepared(given if picked is None else picked))
        is_one = self.input.is_one(given)
        results, problems = [], []
        for item, result in self.results(self.input.read([given] if is_one else given)):
            if item.problem and not item.place:
                raise UsageError(item.complaint)
            problems += [item.complaint] if item.problem not in (None, BLANK) else []
            is_one &= item.row is None and not item.place
            results.append(with_origin(result, self.output, item))
        if problems:
            terminal.warn(f"{len(problems):,} row(s) have None as their result: {listing(problems, most=3)}")
        return results[0] if is_one and len(results) == 1 else results

    def results(self, items: Iterable[Item]) -> Iterator[tuple[Item, Any]]:
        """Each item with its result, or with None if it has a problem. Only one batch is held at a time."""
        if not self._tile:
            return self._in_batches(items)
        return ((item, None if item.problem else self._with_tiles(item)) for item in items)

    def _with_tiles(self, item: Item) -> Any:
        assert isinstance(self.input, Images)
        tiles, items = tee(self.input.tiles(item, None if self._tile is True else self._tile))
        results = (result for _, result in self._in_batches(part for _, part in items))
        parts = zip((tile for tile, _ in tiles), results, strict=True)
        return self.output.merged(item, parts, lambda: next(self._in_batches([item]))[1])

    def _in_batches(self, items: Iterable[Item]) -> Iterator[tuple[Item, Any]]:
        for batch in self._batches(items):
            readable = [item for item in batch if not item.problem]
            results = self.run(self.input.prepare(readable)) if readable else []
            if len(results) != len(readable):
                name = type(self.output).__name__
                raise UsageError(
                    f"{name}.decode gave {len(results)} results for {len(readable)} items. Give one for each."
                )
            found = iter(results)
            yield from ((item, None if item.problem else next(found)) for item in batch)

    def _batches(self, items: Iterable[Item]) -> Iterator[list[Item]]:
        # Rows of one array are alike, but another file's may have another length.
        for _, alike in groupby(items, lambda item: None if item.row is None or item.place else item.source):
            while batch := list(islice(alike, self.batch_size)):
                yield batch

    @torch.no_grad()
    def run(self, prepared: Prepared) -> Any:
        """The results for a batch that is ready for the model."""
        familiar = self._familiar if prepared.items else None
        watching: Any = watching_the_head(self.model) if familiar else nullcontext([])
        with self._as_evaluated(), watching as features:
            raw = self.output.run(self.model, self._task, to_device(prepared.batch, self.device))
        results = self.output.decode(raw, prepared)
        if familiar is None:
            return results
        flags = familiar.is_unknown(features[-1])
        return [dataclasses.replace(result, unknown=flag) for result, flag in zip(results, flags, strict=True)]


def load(
    path: str | Path,
    *,
    weights: str | None = None,
    device: str = "auto",
    trust: bool = False,
    base: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Predictor:
    """Open a run folder, a weights file or a published chat model. The options are as on the command line."""
    trained = open_model(path, weights, trust, ["model"], base)
    return Predictor(trained, device, files=FileOptions(encoding, sheet))
