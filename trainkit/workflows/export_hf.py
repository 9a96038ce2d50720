"""`trainkit export --format hf`: a folder that transformers loads, kept only if it agrees with the run."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from trainkit.data.text.samples import TYPE_IDS
from trainkit.data.text.tokenizers import Subwords
from trainkit.foundations import files, output_files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.models.hf.base import Pretrained
from trainkit.models.hf.images import ImageClassifier, save_processor
from trainkit.outputs.generation import Generated
from trainkit.outputs.values import Values
from trainkit.workflows.export import checked_difference
from trainkit.workflows.trained import Trained


def export_hf(trained: Trained, folder: Path, as_adapter: bool) -> None:
    _earlier_export(folder)
    terminal.say(trained.describe())
    model = trained.model()
    if not isinstance(model, Pretrained):
        raise UsageError("--format hf is for runs with model=hf. Choose onnx, pt2 or safetensors.")
    if as_adapter and not model.has_adapters:
        raise UsageError("--adapter needs a run with LoRA, and this one trained the whole model. Drop the flag.")
    pipeline = trained.pipeline()
    if isinstance(pipeline.output, Values):
        raise UsageError("transformers would give this model's numbers standardised. Choose --format onnx or pt2.")
    if not as_adapter:
        model.float()  # merged into bf16 weights, a small update would round away
    batch = pipeline.input.example().batch
    batch = {"pixel_values": batch} if isinstance(model, ImageClassifier) else batch
    if not getattr(model, "takes_type_ids", False):
        batch.pop(TYPE_IDS, None)
    with torch.no_grad():
        expected = model(**batch)

    with files.writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=files.PARTIAL, dir=folder.parent) as scratch:
            staged = Path(scratch, "model")
            _write(trained, model, pipeline.output, staged, as_adapter, list(batch))
            with torch.no_grad():
                found = model.reloaded(staged, as_adapter)(**batch, **getattr(model, "options", {})).logits
            real = batch["attention_mask"].bool() if expected.ndim == 3 else ...
            difference = checked_difference(expected[real], found[real])
            size = sum(path.stat().st_size for path in staged.iterdir())
            _put_in_place(staged, folder)
    loader = "peft" if as_adapter else f"transformers.{model.auto_class}"
    checked = f"loaded it with {loader}: outputs differ by at most {difference:.1e}"
    terminal.say(f"Wrote {folder} ({terminal.size(size)}) and {checked}.")
    if system := getattr(pipeline.input, "system", None):
        terminal.say(f"Begin each chat with the system message of training, which the folder lacks: {system}")


def _write(trained: Trained, model: Pretrained, output: Any, folder: Path, as_adapter: bool, inputs: list[str]) -> None:
    text = trained.info.text
    if text and not isinstance(text.tokenizer, Subwords):
        raise UsageError("transformers has no tokenizer for this run's characters. Choose another --format.")
    if isinstance(output, Generated):
        settings = model.network.generation_config
        settings.eos_token_id = output.stop_ids
        settings.pad_token_id = output.text.tokenizer.pad_id
    model.save_pretrained(folder, as_adapter)
    if isinstance(model, ImageClassifier) and trained.info.preprocessing:
        save_processor(trained.info.preprocessing, folder)
    if text and isinstance(text.tokenizer, Subwords):
        tokenizer = text.tokenizer.for_transformers
        if not isinstance(output, Generated):  # so that `truncation=True` cuts a text where training did
            tokenizer.model_max_length = text.max_length
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = inputs
        tokenizer.save_pretrained(folder)


def _earlier_export(folder: Path) -> list[Path]:
    """The files that are in the way. Anything but an earlier, unchanged export is refused."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"--output must name a folder, and {folder} is a file.")
    files.check_writable(folder, "--output")
    present = sorted(path for path in folder.glob("*") if path.name != output_files.RECORD)
    for path in present:
        output_files.refuse_to_replace(path, "--output")
    return present


def _put_in_place(staged: Path, folder: Path) -> None:
    for path in _earlier_export(folder):
        path.unlink()
    for path in sorted(staged.iterdir()):
        with output_files.replacing(folder / path.name) as temporary:
            shutil.move(path, temporary)
