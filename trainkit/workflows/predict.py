"""`trainkit predict`: from files to a table of labels or a folder of masks, a batch at a time."""

import glob
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image, PngImagePlugin

from trainkit.data.files.decoding import Unreadable
from trainkit.data.files.packed import PackedStrings
from trainkit.data.files.scanning import Scanner, is_image_name
from trainkit.foundations import files, process, row_files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.tasks import pictures
from trainkit.workflows.predictor import Labelled, Predictor, Prepared
from trainkit.workflows.trained import Trained


@dataclass(frozen=True)
class PredictOptions:
    output: Path
    top_k: int | None = None
    overlays: bool = False
    batch_size: int | None = None
    device: str = "auto"


def predict(trained: Trained, inputs: Sequence[str], options: PredictOptions) -> int:
    """Returns the exit status: 1 if some inputs could not be read."""
    _check(trained, options)
    segments = bool(trained.info.mask_values)
    paths = PackedStrings(dict.fromkeys(_expand(inputs, options.output if segments else None)))
    if not len(paths):
        raise UsageError(f"There are no images in {', '.join(inputs)}.")
    terminal.say(trained.describe())
    predictor = Predictor(trained, options.device, options.batch_size)
    failures: list[str] = []
    results = _results(predictor, paths, failures)
    if segments:
        count = _write_masks(results, _MaskNames(paths, options), options, len(predictor.classes))
    else:
        rows = (_row(path, result, options, trained.info.multi_label) for path, _, result in results)
        row_files.write_rows(options.output, rows)
        count = len(paths) - len(failures)
    if count:
        terminal.say(f"Wrote {count:,} {'mask' if segments else 'prediction'}(s) to {options.output}")
    if failures:
        terminal.complain("\n  ".join([f"{len(failures)} input(s) could not be read:", *failures]))
    return 0 if not failures else 1 if count else 2


def _check(trained: Trained, options: PredictOptions) -> None:
    if trained.info.preprocessing is None:
        raise UsageError("This model has no stored image preprocessing. In Python, trainkit.load(RUN) takes tensors.")
    if not trained.info.mask_values:
        if options.overlays:
            raise UsageError("--overlays is for segmentation, and this is a classifier.")
        row_files.check_destination(options.output, "--output")
        data = trained.config["data"]
        table = Path(data.get("root") or ".", data["labels"]) if isinstance(data.get("labels"), str) else None
        if table and table.resolve() == options.output.resolve():
            raise UsageError(
                f"--output: {options.output} holds the labels that the model was trained on. Name another file."
            )
    elif options.output.suffix.lower() in (".csv", ".jsonl", ".png") or options.top_k or options.batch_size:
        raise UsageError(
            "This model writes a folder of masks: name one with --output, without --top-k or --batch-size."
        )
    else:
        files.check_writable(options.output, "--output")


def _expand(inputs: Iterable[str], output: Path | None) -> Iterator[str]:
    """A name that matches nothing is passed on, to be listed among the unreadable."""
    scanner = Scanner()
    for typed in inputs:
        name = os.path.expanduser(typed)  # noqa: PTH111 (keeps the path as typed)
        is_literal = Path(name).exists()
        for match in [name] if is_literal else sorted(glob.glob(name, recursive=True)) or [name]:  # noqa: PTH207
            folder = Path(match)
            if folder.is_dir():
                # Earlier results inside the input folder are not inputs.
                inside = (
                    output
                    and output.resolve() != folder.resolve()
                    and output.resolve().is_relative_to(folder.resolve())
                )
                skipped = (f"{output.resolve().relative_to(folder.resolve())}/",) if output and inside else ()
                yield from (
                    str(folder / image) for image in scanner.images_under(folder) if not image.startswith(skipped)
                )
            elif match == name or is_image_name(match):
                yield str(folder)
    scanner.report()


def _results(predictor: Predictor, paths: PackedStrings, failures: list[str]) -> Iterator[tuple[str, Prepared, Any]]:
    def attempt(index: int) -> Prepared | Unreadable:
        try:
            return predictor.prepare(paths[index])
        except Unreadable as error:
            return error

    waiting: deque[tuple[str, Prepared]] = deque()

    def readable() -> Iterator[Prepared]:
        prepared = process.map_in_threads(attempt, range(len(paths)))
        for index, item in enumerate(terminal.with_progress(prepared, len(paths), "Predicting")):
            if isinstance(item, Unreadable):
                failures.append(str(item))
            else:
                waiting.append((paths[index], item))
                yield item

    for result in predictor.results(readable()):
        yield (*waiting.popleft(), result)


def _row(path: str, result: Labelled, options: PredictOptions, multi_label: bool) -> dict[str, Any]:
    top = [(name, round(value, 6)) for name, value in islice(result.probabilities.items(), options.top_k or 3)]
    row = {"path": path, "label": result.labels if multi_label else result.label, "confidence": top[0][1]}
    if options.output.suffix.lower() == ".jsonl":
        return row | {"top_k": [{"label": name, "confidence": value} for name, value in top]}
    for place, (name, value) in enumerate(top, start=1):
        row |= {f"label_{place}": name, f"confidence_{place}": value} if place > 1 or multi_label else {}
    return row


class _MaskNames:
    """`<stem>.png`. Inputs that share a stem keep their folders, and if need be their extensions."""

    def __init__(self, paths: PackedStrings, options: PredictOptions) -> None:
        def sources() -> Iterator[Path]:
            return (_absolute(paths[index]) for index in range(len(paths)))

        self._common = Path(os.path.commonpath(list({source.parent for source in sources()})))
        self._shared_stems = _repeated(source.stem.casefold() for source in sources())
        sharing = (source for source in sources() if source.stem.casefold() in self._shared_stems)
        self._shared_places = _repeated(str(source.with_suffix("")).casefold() for source in sharing)
        for source in sources():
            if (target := options.output / self.of(str(source))).exists() and not _is_a_prediction(target):
                raise UsageError(
                    f"--output: {target} is not an earlier prediction, and would be lost. Name another folder."
                )

    def of(self, path: str) -> Path:
        source = _absolute(path)
        if source.stem.casefold() not in self._shared_stems:
            return Path(f"{source.stem}.png")
        name = source.name if str(source.with_suffix("")).casefold() in self._shared_places else source.stem
        return source.relative_to(self._common).with_name(f"{name}.png")


def _is_a_prediction(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as image:
        return image.info.get("Software") == "trainkit"
    return False


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)


def _repeated(names: Iterable[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1}


def _write_masks(
    results: Iterable[tuple[str, Prepared, Any]], names: _MaskNames, options: PredictOptions, classes: int
) -> int:
    colors, count, signature = pictures.class_colors(classes), 0, PngImagePlugin.PngInfo()
    signature.add_text("Software", "trainkit")  # tells a later call that it may overwrite this file
    for path, prepared, result in results:
        outputs = {options.output / names.of(path): result.mask}
        if options.overlays:
            tinted = pictures.overlay(prepared.pixels, torch.from_numpy(result.classes), colors)
            outputs[options.output / "overlays" / names.of(path).with_suffix(".jpg")] = pictures.to_pil(tinted)
        for destination, image in outputs.items():
            destination.parent.mkdir(parents=True, exist_ok=True)
            image.save(destination, quality=90, pnginfo=signature)
        count += 1
    return count
