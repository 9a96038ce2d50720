"""Writes the file and its Modelfile, and keeps them only if llama.cpp, where there is one, agrees with the run."""

import shlex
import shutil
from pathlib import Path
from typing import Any

import gguf
import torch

from trainkit.data.columns.chat import Chat, Message
from trainkit.data.inputs.texts import ChatPrompts
from trainkit.data.text.chat_template import ChatTemplate, with_fixed_options
from trainkit.data.text.tokenizers import Subwords
from trainkit.foundations import output_files, row_files, terminal
from trainkit.foundations.errors import TrainingError
from trainkit.models.hf import loading
from trainkit.outputs.generation import Generated
from trainkit.workflows import model_card
from trainkit.workflows.gguf import llama_cpp, weights
from trainkit.workflows.gguf.check import CHATS, Check, compute_in_fp32
from trainkit.workflows.gguf.modelfile import go_template, modelfile
from trainkit.workflows.gguf.vocabulary import Vocabulary
from trainkit.workflows.trained import Trained

_CONTEXT_OF_THE_CHECK = 1024
_TOLERANCE = 0.1
_TOLERANCE_IF_QUANTISED = 1.0  # llama.cpp then rounds the activations to 8 bits


@torch.no_grad()
def export_gguf(trained: Trained, path: Path, quantize: str | None) -> None:
    row_files.check_destination(path, "--output", (".gguf",))
    terminal.say(trained.describe())
    reader, output, _ = trained.pipeline()
    if not (isinstance(reader, ChatPrompts) and isinstance(output, Generated) and trained.info.base_model):
        raise weights.Unsupported("anything but chat models with model=hf")
    config = loading.stored_config(trained.info.base_model["config"])
    architecture, tokenizer = weights.architecture_of(config), output.text.tokenizer
    assert isinstance(tokenizer, Subwords)

    def prompt(messages: list[Message]) -> str:
        return reader.prompt(Chat.from_json(reader.given(messages)))

    vocabulary = Vocabulary(tokenizer, tokenizer.encode([prompt(CHATS[0])])[0], output.stop_ids)
    template = ChatTemplate(tokenizer).with_system(reader.system) if reader.system else tokenizer.chat_template or ""
    model: Any = trained.model()
    model.merge(model.frozen_dtype)
    with output_files.replacing(path) as temporary:
        writer = gguf.GGUFWriter(temporary, architecture, use_temp_file=True)
        writer.add_name(path.stem)
        weights.add_sizes(writer, config)
        vocabulary.add_to(writer, config.vocab_size)
        writer.add_chat_template(with_fixed_options(template))
        weights.add_tensors(writer, model.network, quantize)
        _write(writer)
        checked = f"It was not checked, since llama.cpp's {llama_cpp.PROGRAM} is not on the PATH."
        if program := shutil.which(llama_cpp.PROGRAM):
            tolerance = _TOLERANCE_IF_QUANTISED if quantize else _TOLERANCE
            compute_in_fp32(model.network)
            with llama_cpp.serving(program, temporary, _CONTEXT_OF_THE_CHECK, "--jinja") as server:
                try:
                    found = Check(server, model, output, prompt, tolerance).run("strftime_now" in template)
                except OSError as error:
                    raise TrainingError(f"llama.cpp fails on the exported model, which was not kept: {error}") from None
            checked = f"llama.cpp gives {found}."
    terminal.say(f"Wrote {path} ({terminal.size(path.stat().st_size)}, {quantize or 'f16'}). {checked}")

    start = "" if vocabulary.start_id is None else tokenizer.decode([vocabulary.start_id])  # Ollama adds it
    if (for_ollama := go_template(lambda messages: prompt(messages).removeprefix(start))) is None:
        terminal.warn("The chat template has no simple form for Ollama. Add a TEMPLATE to the Modelfile yourself.")
    stops = [tokenizer.decode([one]) for one in output.stop_ids]
    beside = output_files.default_output(path.with_name("Modelfile"))
    output_files.write_text(beside, modelfile(path.name, for_ollama, stops, output.temperature))
    commands = f"llama-cli -m {shlex.quote(path.name)}\nollama create NAME -f {shlex.quote(beside.name)}"
    model_card.write_beside(path, trained, {"type": quantize or "f16", "stop tokens": stops}, "", commands)
    terminal.say(f"Run it with `llama-cli -m {path}`, or after `ollama create NAME -f {beside}`.")


def _write(writer: Any) -> None:
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()
