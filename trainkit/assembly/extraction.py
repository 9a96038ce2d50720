"""Runs a frozen model over the samples whose features are not in the cache yet."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainkit.data.bundle import Data
from trainkit.data.cache import DEFAULT_LIMIT_GB, Cache, key_for, open_cache
from trainkit.data.features.cache import FeatureCache, Features
from trainkit.data.features.pool import Pool
from trainkit.data.features.reader import SAMPLES_AT_ONCE, PoolReader
from trainkit.data.split import Indices, Inventory, Split
from trainkit.data.workers import automatic_count, worth_starting
from trainkit.engine import backend_flags, devices
from trainkit.engine.modes import evaluating
from trainkit.engine.settings import Settings
from trainkit.foundations import group, pulse, terminal
from trainkit.foundations.errors import TrainingError, UsageError
from trainkit.foundations.heads import features_of, find_head
from trainkit.foundations.nested import to_device

_LAYOUT_VERSION = 1
_FIXED_LENGTH = 16_000
_BATCH_ON_A_CPU = 8  # a larger one's activations fall out of the caches
_BATCH_ON_AN_ACCELERATOR = 64


@dataclass
class Extractor:
    model: nn.Module
    settings: Settings
    data_section: Mapping[str, Any]
    forward: Callable[[nn.Module, Any], Tensor] = features_of

    def __post_init__(self) -> None:
        self._device = devices.pick(self.settings.device)
        # Predictions will have the precision of the evaluations.
        wanted = self.settings.precision if self.settings.eval_autocast else "fp32"
        self._precision = devices.precision_on(self._device, wanted)
        usual = _BATCH_ON_A_CPU if self._device.type == "cpu" else _BATCH_ON_AN_ACCELERATOR
        self._batch_size = min(usual, self.settings.eval_batch_size or usual)

    def of_samples(self, pool: Pool, data: Data) -> Features:
        """Inputs that differ in shape, as clips do, reach the model as a list. Collective."""
        contents, shape = pool.joined(lambda _, split: inventory_of(split).contents), data.info.input_shape
        fixed_input = torch.randn(1, *(shape or [_FIXED_LENGTH]), generator=torch.Generator().manual_seed(0))
        batched: Callable[[Any], Any] = torch.stack if shape else list
        reading = data.info.preprocessing or _settings_of_backbone(self.model)

        def batches(parts: list[Indices]) -> Iterable[Any]:
            inputs = reader.inputs(np.concatenate(parts))
            return (batched(list(islice(inputs, len(part)))) for part in parts)

        with closing(PoolReader(pool, self._worker_count(pool, data))) as reader:
            return self.features(contents, batches, batched([*fixed_input]), reading)

    def features(
        self, contents: Indices, batches: Callable[[list[Indices]], Iterable[Any]], fixed_input: Any, reading: object
    ) -> Features:
        """`batches` makes one from each array of positions in `contents`. `reading` stands for all else in them."""

        def compute(rows: Indices) -> Features:
            parts = np.split(rows, range(self._batch_size, len(rows), self._batch_size))
            # Kernels round by the size of the batch, and a sample's features must not depend on what else was missing.
            filled = batches([np.resize(part, self._batch_size) for part in parts])
            return np.concatenate([self._run(batch) for batch in filled])[: len(rows)]

        self.model.to(self._device)
        if getattr(self.model, "channels_last", False):
            devices.set_layout(self.model, torch.channels_last)
        with backend_flags.configured(self._device, self.settings), evaluating(self.model):
            is_exact = self._precision == "fp32" and self._device.type == "cpu"
            signature, tolerance = self._run(fixed_input)[0], 1e-4 if is_exact else 5e-2
            cache = FeatureCache(self._cache(), self._key(reading), signature, tolerance)
            features = cache.features(contents, compute)
        self.model.cpu()
        devices.set_layout(self.model, torch.contiguous_format)
        known = len(np.unique(contents)) - cache.computed
        terminal.say(f"Features: {features.shape[1]:,} a sample; {cache.computed:,} computed, {known:,} from the cache")
        return features

    def _worker_count(self, pool: Pool, data: Data) -> int:
        if data.workers != "auto":
            return data.workers
        count = automatic_count(self._device, self.settings.threads, group.join())
        is_resident = all(split.is_resident for split in pool.splits.values())
        return 0 if is_resident else worth_starting(count, len(pool) // SAMPLES_AT_ONCE)

    def _run(self, batch: Any) -> Features:
        pulse.tick()
        with devices.autocast(self._device, self._precision):
            features = self.forward(self.model, to_device(batch, self._device)).float().cpu()
        if not features.isfinite().all():
            raise TrainingError(
                "The model's features are not finite. Check its weights, or set trainer.precision=fp32."
            )
        return features.numpy()

    def _key(self, reading: object) -> str:
        digest = hashlib.sha256(ascii((_LAYOUT_VERSION, reading, self._precision, self._device.type)).encode())
        of_the_head = {id(tensor) for tensor in find_head(self.model).state_dict(keep_vars=True).values()}
        for tensor in self.model.state_dict(keep_vars=True).values():
            if id(tensor) not in of_the_head:
                digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        return key_for("features", digest.hexdigest())

    def _cache(self) -> Cache | None:
        if self.data_section.get("cache") is False:
            return None
        return open_cache(self.data_section.get("cache_dir"), self.data_section.get("cache_limit_gb", DEFAULT_LIMIT_GB))


def _settings_of_backbone(model: nn.Module) -> list[str]:
    """The same under any head, and in a probe as in an audit."""
    head = find_head(model)
    return [settings for module in model.modules() if module is not head and (settings := module.extra_repr())]


def inventory_of(split: object) -> Inventory:
    inventory = split.inventory() if isinstance(split, Split) else None
    if inventory is None:
        raise UsageError(
            "Frozen features need data=folder, manifest, regression, shards or audio, or a standard set of images. "
            "An audit also takes data=labelled_text."
        )
    return inventory
