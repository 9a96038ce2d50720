"""`trainkit export --format hf`: a folder that transformers loads, kept only if it agrees with the run."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainkit.data.inputs.texts import ChatPrompts
from trainkit.data.text.chat_template import ChatTemplate
from trainkit.data.text.samples import TYPE_IDS
from trainkit.data.text.tokenizers import Subwords
from trainkit.foundations import env_vars, files, output_files, terminal
from trainkit.foundations.errors import TrainingError, UsageError, listing
from trainkit.foundations.heads import find_head
from trainkit.foundations.hub import Repository, quietly
from trainkit.foundations.precision import DTYPES
from trainkit.models.detection.base import Detector
from trainkit.models.hf import loading
from trainkit.models.hf.base import Pretrained
from trainkit.models.hf.images import ImageClassifier
from trainkit.outputs.classes import Classes
from trainkit.outputs.generation import Generated
from trainkit.outputs.values import Values
from trainkit.workflows import model_card
from trainkit.workflows.export import checked_difference
from trainkit.workflows.trained import Trained

_TOLERANCE_IN_16_BITS = 0.05  # transformers loads some layers in fp32


def export_hf(trained: Trained, folder: Path, as_adapter: bool, precision: str | None = None) -> None:
    _earlier_export(folder)
    terminal.say(trained.describe())
    if trained.info.text and not isinstance(trained.info.text.tokenizer, Subwords):
        raise UsageError("transformers has no tokenizer for this run's characters. Choose another --format.")
    model = trained.model()
    export = _export_pretrained if isinstance(model, Pretrained) else _export_own
    loader = model.auto_class if isinstance(model, Pretrained) else type(_network_in(model)).__name__
    facts = {"classes": trained.info.classes, "thresholds": (trained.content["output"] or {}).get("thresholds")}
    facts |= env_vars.unfilled(dict(trained.input().metadata())) if isinstance(model, Pretrained) else {}
    with _staging(folder) as staged:
        checked = export(trained, model, staged, as_adapter, DTYPES[precision] if precision else None)
        snippet = model_card.transformers_snippet(str(folder.name), trained, facts, as_adapter, loader)
        files.write_text(staged / "README.md", model_card.text_of(folder.name, trained, facts, "", snippet))
        size = sum(path.stat().st_size for path in _files_in(staged))
    terminal.say(f"Wrote {folder} ({terminal.size(size)}) and loaded it with {checked}.")


@torch.no_grad()
def _export_pretrained(trained: Trained, model: Any, folder: Path, as_adapter: bool, dtype: torch.dtype | None) -> str:
    if as_adapter and not model.has_adapters:
        raise UsageError("--adapter needs a run with LoRA, and this one trained the whole model. Drop the flag.")
    pipeline = trained.pipeline()
    if isinstance(pipeline.output, Values):
        raise UsageError("transformers would return standardised values, not your units. Choose --format onnx or pt2.")
    if isinstance(model, Detector):
        raise UsageError("--format hf does not write detectors. Choose --format onnx or pt2.")
    batch = pipeline.input.example().batch
    batch = {"pixel_values": batch} if isinstance(model, ImageClassifier) else batch
    if not getattr(model, "takes_type_ids", False):
        batch.pop(TYPE_IDS, None)

    dtype = model.frozen_dtype if as_adapter else dtype or model.published_dtype
    if isinstance(pipeline.output, Classes):
        _divide_scores(model, batch, pipeline.output.temperature)
    if not as_adapter:
        # In fp32 the check covers merging too. Rounding to 16 bits is a change that was asked for.
        model.widen() if dtype == torch.float32 else model.merge(dtype)
    expected = model(**batch)
    model.save_pretrained(folder, as_adapter, dtype)
    model.save_preprocessing(folder, trained.info)
    _write_text_files(trained, model.generation_settings(), folder, list(batch))

    found = model.output_of(model.reloaded(folder, as_adapter), batch)
    real = batch["attention_mask"].bool() if expected.ndim == 3 else ...
    tolerance = None if dtype == torch.float32 else _TOLERANCE_IN_16_BITS
    difference = checked_difference(expected[real], found[real], tolerance=tolerance)
    loader = "peft" if as_adapter else f"transformers.{model.auto_class}"
    return f"{loader}: in {str(dtype).removeprefix('torch.')}, outputs differ by at most {difference:.1e}"


def _divide_scores(model: nn.Module, batch: Mapping[str, Any], temperature: float) -> None:
    """transformers has no place for a temperature, so it goes into the head's weights."""
    expected = model(**batch) / temperature
    for parameter in find_head(model).parameters():
        parameter.div_(temperature)
    checked_difference(expected, model(**batch), tolerance=_TOLERANCE_IN_16_BITS)


def _export_own(trained: Trained, model: Any, folder: Path, as_adapter: bool, dtype: torch.dtype | None) -> str:
    """For a transformers model that the user's code has built. Only that code knows how to call it."""
    network = _network_in(model)
    if as_adapter:
        raise UsageError("--adapter needs a run with model=hf and model.lora. Drop the flag.")
    if "peft" in sys.modules:
        wrappers = [module for module in model.modules() if isinstance(module, sys.modules["peft"].PeftModel)]
        network = wrappers[0].merge_and_unload() if wrappers else network
    if dtype:
        loading.cast_parameters(network, dtype)
    settings = loading.generation_settings(network)
    loading.save(network, folder)
    _write_text_files(trained, settings, folder)
    if not trained.info.text and (source := network.name_or_path):
        with suppress(UsageError):  # a model of images has none
            Subwords.of(repository := Repository(source))
            repository.load("AutoTokenizer").save_pretrained(folder)
    with quietly():
        found = type(network).from_pretrained(folder, use_kernels=False).state_dict()
    for name, tensor in network.state_dict().items():
        if name not in found or not torch.equal(found[name].to(tensor.dtype), tensor):
            raise TrainingError(f"The exported model differs from the original in {name}, and was not kept.")
    return f"{type(network).__name__}: every tensor is equal"


def _network_in(model: nn.Module) -> Any:
    """The model, or the transformers model that it wraps."""
    kind = getattr(sys.modules.get("transformers"), "PreTrainedModel", ())
    network = next((module for module in model.modules() if isinstance(module, kind)), None)
    if network is None:
        raise UsageError("--format hf needs a model from transformers. Choose onnx, pt2 or safetensors.")
    inner = set(network.parameters())
    if outside := [name for name, parameter in model.named_parameters() if parameter not in inner]:
        raise UsageError(
            f"--format hf would leave out {listing(outside, most=3)}, which {type(network).__name__} does not hold. "
            "Choose onnx, pt2 or safetensors."
        )
    return network


def _write_text_files(
    trained: Trained, generation: dict[str, Any] | None, folder: Path, inputs: list[str] | None = None
) -> None:
    """The tokenizer with its chat template, and for a model that generates, its settings."""
    text = trained.info.text
    if text and isinstance(text.tokenizer, Subwords):
        tokenizer = text.tokenizer.for_transformers
        if generation is None:  # so that `truncation=True` cuts a text where training did
            tokenizer.model_max_length = text.max_length
        else:
            published = generation.get("eos_token_id")
            published = [published] if isinstance(published, int) else published or []
            special = [one for one in published if one in text.tokenizer.backend.get_added_tokens_decoder()]
            stop_ids = list(dict.fromkeys([*Generated(text).stop_ids, *special]))
            generation = generation | {"eos_token_id": stop_ids, "pad_token_id": text.tokenizer.pad_id}
        if text.is_chat and isinstance(reader := trained.input(), ChatPrompts) and reader.system:
            tokenizer.chat_template = ChatTemplate(text.tokenizer).with_system(reader.system)
        if inputs:
            tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = inputs
        tokenizer.save_pretrained(folder)
    if generation is not None:
        files.write_json(folder / "generation_config.json", generation)


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A folder to write in. Its files replace the earlier export only if the block ends well."""
    with files.writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=files.PARTIAL, dir=folder.parent) as scratch:
            staged = Path(scratch, "model")
            yield staged
            for path in _earlier_export(folder):
                path.unlink()
            for path in _files_in(staged):
                with output_files.replacing(folder / path.relative_to(staged)) as temporary:
                    shutil.move(path, temporary)


def _files_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path for path in found if path.name != output_files.RECORD)


def _earlier_export(folder: Path) -> list[Path]:
    """The files that are in the way. Anything but an earlier, unchanged export is refused."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"--output must name a folder, and {folder} is a file.")
    files.check_writable(folder, "--output")
    present = _files_in(folder)
    for path in present:
        output_files.refuse_to_replace(path, "--output")
    return present
