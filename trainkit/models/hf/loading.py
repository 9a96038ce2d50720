"""Builds a transformers model: from its published files, or from the config that a run has stored."""

import copy
import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from trainkit.foundations import files, paths, pulse
from trainkit.foundations.errors import UsageError, in_brief, require_packages, suggest
from trainkit.foundations.hub import Repository, quietly
from trainkit.foundations.precision import DTYPES
from trainkit.models import class_rows
from trainkit.models.published_head import PublishedHead

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in transformers' order of preference
_CHUNK_BYTES = 1 << 24


class Loaded(NamedTuple):
    network: Any
    repository: Repository
    fresh: list[str]
    """The parameters that the published weights lack, such as a new head's."""
    resized: Collection[str] = ()
    """Those of `fresh` that the published weights have, but for other classes."""


def published_config(repository: Repository, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    """With the user's `options`, and the `settings` that follow from the data."""
    config = repository.load("AutoConfig")
    settable = _harmless(config.to_dict())
    for name in options.keys() - settable.keys():
        raise UsageError(f"model.options.{name}: {repository.name} has no such setting. {suggest(name, settable)}")
    if getattr(config, "quantization_config", None):
        raise UsageError(f"{repository.name} is quantised, which trainkit cannot train. Name the original model.")
    # Given while it is built, as a config derives some of its values from others.
    try:
        config = type(config).from_dict({**config.to_dict(), **options, **settings}, name_or_path=repository.name)
    except Exception as error:  # its checks raise classes of the hub's client
        raise UsageError(f"model.options: {in_brief(error)}") from None
    if "pad_token_id" in settings:  # a model with several parts reads it from that of its text
        config.get_text_config().pad_token_id = settings["pad_token_id"]
    return config


def stored_config(stored: Mapping[str, Any]) -> Any:
    require_packages("model=hf", {"transformers": "transformers"})
    import transformers

    if stored["model_type"] not in transformers.CONFIG_MAPPING:
        raise UsageError(f"This release of transformers has no {stored['model_type']} models. Upgrade it.")
    with quietly():
        return transformers.CONFIG_MAPPING[stored["model_type"]].from_dict(_harmless(stored))


def as_stored(config: Any) -> dict[str, Any]:
    return _harmless(json.loads(config.to_json_string(use_diff=False)))


def precision_of(config: Any) -> str:
    """Of the published weights."""
    dtype = config.dtype or config.get_text_config().dtype
    return next((name for name, one in DTYPES.items() if one == dtype), "fp32")


def generation_settings(network: Any) -> dict[str, Any] | None:
    """As in generation_config.json. None for a model that does not generate."""
    if not network.can_generate():
        return None
    settings = json.loads(network.generation_config.to_json_string())
    return {name: value for name, value in settings.items() if not name.startswith("_")}


def cast_parameters(network: Any, dtype: torch.dtype) -> None:
    """Buffers stay as they are, since rotary frequencies need all their digits."""
    for parameter in network.parameters():
        if parameter.is_floating_point():
            parameter.data = parameter.data.to(dtype)


def save(network: Any, folder: Path) -> None:
    """Without its generation settings: transformers refuses to save some that it has published."""
    if network.can_generate():
        network.generation_config = type(network.generation_config)()
    with quietly():
        network.save_pretrained(folder)


def context_length(config: Any) -> int | None:
    length = getattr(config.get_text_config(), "max_position_embeddings", None)
    return length if length and length > 0 else None  # -1 stands for no limit


def with_weights(repository: Repository, auto_class: str, config: Any, dtype: torch.dtype) -> Loaded:
    network, report = repository.load(
        auto_class,
        config=config,
        dtype=dtype,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        use_kernels=False,  # they are code from the hub, and a resumed run, built from its config, would lack them
    )
    resized = [name for name, *_ in report["mismatched_keys"]]
    if inner := sorted(name for name in resized if name.startswith(f"{network.base_model_prefix}.")):
        raise UsageError(f"model.options change the size of {inner[0]}. Drop them, or set model.pretrained=false.")
    fresh = {*report["missing_keys"], *resized} & dict(network.named_parameters()).keys()
    return Loaded(network, repository, sorted(fresh), resized)


def with_head_by_name(load: Callable[[Any], Loaded], auto_class: str, config: Any) -> Loaded:
    """transformers keeps the published head whenever it has the right size, and drops it otherwise."""
    loaded = load(config)
    network, repository = loaded.network, loaded.repository
    published, classes = (_labels(one) for one in (repository.load("AutoConfig"), config))

    def for_classes(count: int) -> Any:
        other = copy.deepcopy(config)
        other.problem_type = None
        other.num_labels = count
        return other

    by_name = PublishedHead(published, classes)
    if loaded.resized and not by_name.rows:
        return loaded
    one_more = for_classes(len(classes) + 1)
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        shapes = without_weights(repository, auto_class, one_more, torch.float32).network
    unpublished = {*loaded.fresh} - {*loaded.resized}
    head = [name for name in class_rows.that_differ(network, shapes) if name not in unpublished]
    if not head:
        return loaded
    stored = own = network.state_dict()
    with torch.random.fork_rng(devices=[]):
        if loaded.resized:
            stored = load(for_classes(len(published))).network.state_dict()
            fresh = {name: own[name] for name in head}
        else:  # a head of another size starts as the architecture would have it
            wider = load(one_more).network.state_dict()
            fresh = {name: wider[name][-len(own[name]) :] for name in head}
    by_name.load(network, stored, fresh)
    return loaded if published == classes else loaded._replace(fresh=sorted({*loaded.fresh, *head}), resized=head)


def _labels(config: Any) -> list[str]:
    return [str(config.id2label.get(row, "")) for row in range(config.num_labels)]


def without_weights(repository: Repository, auto_class: str, config: Any, dtype: torch.dtype) -> Loaded:
    import transformers

    build = getattr(transformers, auto_class).from_config
    try:
        with quietly():
            network = build(config, dtype=dtype, trust_remote_code=repository.trust_remote_code)
    except ValueError as error:
        raise UsageError(f"model.name: cannot build {repository.name}: {in_brief(error)}") from None
    return Loaded(network, repository, [])


def identity_of(repository: Repository) -> dict[str, Any]:
    """The commit on the hub, and the SHA-256 of the weight files, end to end."""
    folder = repository.folder()
    return {"revision": None if repository.is_local else folder.name, "sha256": _remembered_hash(_weight_files(folder))}


def _remembered_hash(weights: list[Path]) -> str:
    """The first process on a machine reads the files, and the others wait for its result."""
    stamps = [(str(path), (s := path.stat()).st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path in weights]
    note = paths.cache_folder() / "hashes" / f"{hashlib.sha256(ascii(stamps).encode()).hexdigest()[:24]}.json"
    found = None
    with suppress(OSError), files.locked(note.with_suffix(".lock")):  # the cache may be read-only
        if not (found := files.read_json(note).get("sha256")):
            found = _hash_of(weights)
            files.write_json(note, {"sha256": found})
    return found or _hash_of(weights)


def _hash_of(weights: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in weights:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                pulse.tick()
                digest.update(chunk)
    return digest.hexdigest()


def _weight_files(folder: Path) -> list[Path]:
    for name in _WEIGHT_FILES:
        if (folder / name).is_file():
            return [folder / name]
        if index := files.read_json(folder / f"{name}.index.json"):
            return [folder / shard for shard in sorted(set(index["weight_map"].values()))]
    raise UsageError(f"{folder} has no {_WEIGHT_FILES[0]}. If it is an adapter, merge it into its base first.")


def _harmless(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings by which transformers would fetch code, such as an attention kernel from the hub."""
    return {
        name: _harmless(value) if isinstance(value, Mapping) else value
        for name, value in config.items()
        if not _may_name_code(str(name))
    }


def _may_name_code(name: str) -> bool:
    return name.startswith("_") or "implementation" in name or name in ("auto_map", "quantization_config")
