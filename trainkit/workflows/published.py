"""A chat model as it was published, for the commands that otherwise take a run: a folder, or a name on the hub."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.data.info import DataInfo
from trainkit.data.inputs.texts import ChatPrompts
from trainkit.data.portable import to_stored
from trainkit.data.sample_record import SampleRecord
from trainkit.data.text.chats import Chats
from trainkit.foundations import process
from trainkit.foundations.errors import UsageError
from trainkit.foundations.hub import Repository
from trainkit.foundations.precision import DTYPES
from trainkit.models.hf import expected_text, loading
from trainkit.models.hf.text import CausalLM
from trainkit.outputs.generation import Generated
from trainkit.workflows.code_of_weights import CodeOfWeights
from trainkit.workflows.trained import Trained

_HUB_NAME = re.compile(r"(?!runs/)\w[\w.-]*/\w[\w.-]*(?<!\.pt)")
_TOKENISING_KEYS = ("data.tokenizer", "data.chat_template", "data.template_options", "data.max_length")
_MAX_TOKENS = 512


def open_model(
    place: str | Path,
    weights: str | None,
    trust: bool,
    sections: Iterable[str] | None,
    base: str | None,
    overrides: Sequence[str] = (),
) -> Trained:
    """A run, a weights file or a published chat model. `overrides` may choose the last one's chat template."""
    path = Path(place).expanduser()
    if (path / "adapter_config.json").is_file():
        raise UsageError(f"{place} holds only adapters. Name their run, or an export without --adapter.")
    is_a_folder = (path / "config.json").is_file()
    # A mistyped run is not sent to the hub, as long as the folder above it exists.
    is_a_name = _HUB_NAME.fullmatch(str(place)) and not path.parent.exists()
    if not (is_a_folder or is_a_name):
        return Trained.open(place, weights, trust, sections).on_base(base)
    if weights or base:
        raise UsageError(f"--weights and --base are for a run, and {place} is not a run. Drop them.")
    try:
        return _published(Repository(str(path), trust_remote_code=trust), overrides)
    except UsageError as error:
        lacking = f"There is no run folder or weights file {place}. " * (not is_a_folder)
        raise UsageError(
            lacking + str(error).replace("as model.name", "instead").removeprefix("model.name: ")
        ) from None


@dataclass(frozen=True)
class Published(Trained):
    def describe(self) -> str:
        return f"Model: {self.config['model']['name']}, as it was published"

    def model(self, blueprint: Blueprint | None = None) -> nn.Module:
        assert self.info.text is not None
        repository = Repository(self.config["model"]["name"], trust_remote_code=self.is_trusted)
        config = loading.published_config(repository, {}, {})
        precision = loading.precision_of(config)
        loaded = loading.with_weights(repository, CausalLM.auto_class, config, DTYPES[precision])
        model = CausalLM(loaded, self.info.text.tokenizer, None)
        model.base_model["precision"] = precision
        if blueprint:
            model.prepare_to_predict(blueprint.placement().device)
        return model.eval()


def _published(repository: Repository, overrides: Sequence[str]) -> Published:
    from trainkit.config.application import Application  # opening a run needs no Hydra
    from trainkit.config.overrides import normalise

    architecture = loading.published_config(repository, {}, {})
    if not all(name.endswith(("CausalLM", "LMHeadModel", "Generation")) for name in architecture.architectures or ()):
        raise UsageError(f"{repository.name} is not a chat model. Other models must come from a trainkit run.")
    CausalLM.check_config(architecture)
    typed = [one for one in normalise(overrides, multirun=False) if one.lstrip("+").startswith(_TOKENISING_KEYS)]
    config = Application().job(["experiment=sft", "model.lora=null", "data.root=.", *typed]).config
    config["model"] |= {"name": repository.name, "trust_remote_code": repository.trust_remote_code}
    config["data"]["root"] = None
    options = {key.removeprefix("data."): config["data"][key.removeprefix("data.")] for key in _TOKENISING_KEYS}
    text = Chats(root="", expected_text=expected_text(**config["model"]), **options).tokenization(())
    nothing = np.zeros(0, np.int64)
    content = {
        "config": config,
        "input": to_stored("input", ChatPrompts(text)),
        "output": to_stored("output", Generated(text, _MAX_TOKENS, temperature=0.0)),
        **{name: {} for name in ("task", "task_parameters", "hooks")},
        "step": 0,
        "epoch": 1,
        "total_steps": 1,
        "steps_per_epoch": 1,
        "evaluated_with": {"batch_size": 8, "device": "cpu", "precision": "fp32", "threads": process.cores()},
    }
    info = DataInfo(text=text, samples=SampleRecord(nothing, nothing, nothing, nothing))
    path = Path(repository.name)
    return Published(path, content, info, repository.trust_remote_code, CodeOfWeights(path, content, trust=False))
