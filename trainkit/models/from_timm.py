import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from trainkit.foundations.errors import UsageError, nearest
from trainkit.foundations.tensor_files import read_state_dict
from trainkit.models.published_head import PublishedHead
from trainkit.models.transfer import downloading, transfer


def timm_model(
    num_classes: int,
    in_channels: int = 3,
    input_shape: tuple[int, ...] | None = None,
    restoring: bool = False,
    name: str = "resnet18.a1_in1k",
    pretrained: bool = True,
    weights: str | None = None,
    options: dict[str, Any] | None = None,
    classes: Sequence[str] = (),
) -> nn.Module:
    """Any timm classifier, with a head for the data's classes.

    Args:
        name: timm's name for the model, with or without a weights tag.
        pretrained: Start from the published weights, and use their preprocessing.
        weights: A local file with those weights, instead of a download.
        options: Further arguments of `timm.create_model`, such as `drop_path_rate`.
    """
    sized = size_argument(name, input_shape)
    if restoring:
        pretrained, weights = False, None
    arguments = {"in_chans": in_channels, **sized, **(options or {})}
    model = create(name, pretrained, weights, num_classes=num_classes, **arguments)
    if pretrained or weights:
        _match_head(model, name, weights, classes if len(classes) == num_classes else (), arguments)
    model.channels_last = True  # type: ignore[assignment]
    return model


def expected_input(name: str = "resnet18.a1_in1k", **_others: Any) -> dict[str, Any]:
    """The preprocessing that the published weights were trained with."""
    config = _config(name)
    height, width = config.input_size[1:]
    return {
        "image_size": height if height == width else (height, width),
        "crop_fraction": config.crop_pct,
        "crop_mode": config.crop_mode,
        "rounds_down": True,
        "interpolation": "bicubic" if config.interpolation == "bicubic" else "bilinear",
        "takes_any_size": not config.fixed_input_size and (config.min_input_size or (0,))[-1] <= 160,
        "mean": config.mean,
        "std": config.std,
    }


timm_model.expected_input = expected_input  # type: ignore[attr-defined]


def size_argument(name: str, input_shape: tuple[int, ...] | None) -> dict[str, Any]:
    """For a model that is built for one size of input."""
    return {"img_size": tuple(input_shape[1:])} if input_shape and _config(name).fixed_input_size else {}


def create(name: str, pretrained: bool, weights: str | None, **arguments: Any) -> nn.Module:
    import timm

    config = _config(name)
    logging.getLogger(timm.models.load_pretrained.__module__).addFilter(_is_not_about_the_dropped_head)
    try:
        model = timm.create_model(name, **arguments) if not (pretrained or weights) else None
        if weights:
            state = read_state_dict(Path(weights).expanduser())
            # Given as the model's own weights, so that timm adapts the head and the input channels.
            overlay = {"state_dict": state, "custom_load": False}
            model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
    except TypeError as error:
        raise UsageError(f"model.options: {name} does not take these: {error}") from None
    except (RuntimeError, KeyError) as error:
        if weights:
            transfer(timm.create_model(name), state, f"model.weights={weights}")
        raise UsageError(f"Cannot build {name}: {' '.join(str(error).split())[:300]}") from None
    if model is not None:
        if weights and not _is_mostly_from(model, state):
            raise UsageError(f"model.weights={weights} lacks most of {name}'s tensors. Is it the same architecture?")
        return model
    if not config.has_weights:
        raise UsageError(f"timm has no weights for {name}. Set model.pretrained=false.")
    create(name, False, None, **arguments)  # so that a wrong option is not reported as a failed download
    with downloading(name):
        return timm.create_model(name, pretrained=True, **arguments)


def _match_head(
    model: Any, name: str, weights: str | None, classes: Sequence[str], arguments: Mapping[str, Any]
) -> None:
    """timm keeps the published head whenever it has the right size, and drops it otherwise."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    config = _config(name)
    names = config.label_names or []
    if not names and (subset := infer_imagenet_subset({"num_classes": config.num_classes})):
        info = ImageNetInfo(subset)
        names = [f"{synset}, {info.label_name_to_description(synset)}" for synset in info.label_names()]
    by_name = PublishedHead(names, classes)
    if model.num_classes == config.num_classes:
        stored, fresh = model.state_dict(), create(name, False, None, num_classes=model.num_classes, **arguments)
    elif not by_name.rows:
        return
    elif weights:
        stored, fresh = read_state_dict(Path(weights).expanduser()), model
        by_name = PublishedHead([""] * (config.label_offset or 0) + list(names), classes)
    else:
        stored, fresh = create(name, True, None, **arguments).state_dict(), model
    layers = [config.classifier] if isinstance(config.classifier, str) else config.classifier or ()
    head = {key: tensor for key, tensor in fresh.state_dict().items() if key.rpartition(".")[0] in layers}
    by_name.load(model, stored, head)


def _is_not_about_the_dropped_head(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Unexpected keys")


def _is_mostly_from(model: nn.Module, state: Mapping[str, Tensor]) -> bool:
    """timm loads some families without minding missing tensors. It also renames them, so values are compared."""

    def first_values(tensors: Any) -> list[float]:
        return [tensor.flatten()[0].float().item() for tensor in tensors if tensor.ndim > 1 and tensor.numel()]

    in_the_file = set(first_values(state.values()))
    own = first_values(model.parameters())
    return 2 * sum(value in in_the_file for value in own) >= len(own)


def _config(name: str) -> Any:
    import timm

    if timm.is_model(name):
        try:
            return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError:  # an unknown tag
            pass
    match = nearest(name, timm.list_models() + timm.list_pretrained())
    raise UsageError(f"model.name: timm has no model {name!r}." + (f" Did you mean {match}?" if match else ""))
