"""Counts the bytes that are alive at the peak of a step, on fake tensors. It needs no GPU and no weights.

`python -m tests.text.fake_memory` prints the table in docs/performance.md.
"""

import json
import tempfile
import weakref
from pathlib import Path

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainkit.data.text.samples import Sample, next_token_batch
from trainkit.data.text.tokenizers import Characters, Tokenization
from trainkit.engine import devices
from trainkit.engine.memory import Footprint
from trainkit.engine.recomputation import recompute_activations
from trainkit.engine.settings import Settings
from trainkit.foundations.precision import Placement
from trainkit.models.hf import hf_model
from trainkit.tasks.text.language_model import LanguageModel

NAMES = "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "vocab_size"
SHAPES = {
    "1.5B": dict(zip(NAMES, (1536, 8960, 12, 2, 151936), strict=True), num_hidden_layers=28, tie_word_embeddings=True),
    "8B": dict(zip(NAMES, (4096, 14336, 32, 8, 128256), strict=True), num_hidden_layers=32),
}
TARGETS = [("1.5B", 12, None), ("8B", 24, None), ("8B", 12, "nf4")]
CPU = torch.device("cpu")
TEXT = Tokenization(Characters("ab"), 2048)


class Peak(TorchDispatchMode):
    now = most = 0

    def __init__(self):
        super().__init__()
        self._seen = weakref.WeakSet()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        for storage in (one.untyped_storage() for one in tree_leaves(result) if isinstance(one, torch.Tensor)):
            if storage not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size):
        self.now += size
        self.most = max(self.most, self.now)


def on_meta(shape, precision="bf16", lora=16, quantize=None):
    with tempfile.TemporaryDirectory() as folder, torch.device("meta"):
        Path(folder, "config.json").write_text(json.dumps(shape | {"model_type": "llama", "dtype": "bfloat16"}))
        placement = Placement(CPU, precision, "fp32", False)
        return hf_model(TEXT, name=folder, meta_init=True, placement=placement, lora=lora, quantize=quantize)


def planned(model, gigabytes, precision="bf16"):
    """As `sft` does for batches of eight chats with 2,048 tokens."""
    settings = Settings(steps=1, micro_batch_tokens="auto", activation_checkpointing="auto")
    return Footprint.of(model, settings, precision, 2048, 1).plan(settings, 8, gigabytes * 1e9)


def counted(model, plan, precision="bf16"):
    """Of a micro-batch in which every token is scored, with the gradients and Adam's state in place."""
    if plan.activation_checkpointing:
        recompute_activations(model, None, CPU)
    samples = [Sample(np.zeros(2049, np.int64), 2049)] * ((plan.micro_batch_tokens or 8 * 2048) // 2048)
    batch = next_token_batch(samples, 0)
    with FakeTensorMode(allow_non_fake_inputs=True), Peak() as peak:
        made = {}
        for module in model.modules():
            for name, one in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                if one not in made:
                    fake = torch.empty(one.shape, dtype=one.dtype)
                    made[one] = (
                        torch.nn.Parameter(fake, one.requires_grad) if isinstance(one, torch.nn.Parameter) else fake
                    )
                setattr(module, name, made[one])
        moments = []
        for parameter in filter(lambda one: one.requires_grad, model.parameters()):
            parameter.grad = torch.zeros_like(parameter)
            moments += [torch.zeros_like(parameter), torch.zeros_like(parameter)]
        with devices.autocast(CPU, precision):
            loss = LanguageModel(TEXT).train_step(model, batch)["loss"]
        loss.backward()
    return peak.most


if __name__ == "__main__":
    for name, gigabytes, quantize in TARGETS:
        model = on_meta(SHAPES[name], quantize=quantize)
        plan = planned(model, gigabytes)
        print(name, quantize, f"in {gigabytes} GB: {plan}, counted {counted(model, plan) / 1e9:.1f} GB", flush=True)
