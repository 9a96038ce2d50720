"""`model=hf_detector`: a model of `AutoModelForObjectDetection`, with a head for the data's classes."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError, require_packages
from trainkit.foundations.hub import Repository
from trainkit.models.detection.base import Detector, Targets, best_candidates, boxes_and_images, counted
from trainkit.models.hf import loading
from trainkit.models.hf.base import Pretrained

DEFAULT_NAME = "facebook/detr-resnet-50"
_WITH_A_NO_OBJECT_CLASS = ("detr", "yolos", "table-transformer")
_CLASS_LAYERS = ("class_labels_classifier", "class_embed", "score_head")


def hf_detector(
    classes: Sequence[str],
    in_channels: int = 3,
    base_model: Mapping[str, Any] | None = None,
    restoring: bool = False,
    name: str = DEFAULT_NAME,
    revision: str | None = None,
    pretrained: bool = True,
    options: dict[str, Any] | None = None,
) -> nn.Module:
    """A Hugging Face detector, such as DETR, RT-DETR or YOLOS, with a head for the data's classes.

    Args:
        name: Its name on the hub, or its folder.
        revision: A branch, tag or commit on the hub.
        pretrained: Start from the published weights. Otherwise only the architecture is taken.
        options: Changes to the model's config, such as `dropout`.
    """
    require_packages("model=hf_detector", {"transformers": "transformers"})
    if in_channels != 3:
        raise UsageError("model=hf_detector takes colour images. Set data.channels=3.")
    base = base_model if restoring else None
    repository = Repository(name, revision)
    labels = {"id2label": dict(enumerate(classes)), "label2id": {label: n for n, label in enumerate(classes)}}
    if base:
        config = loading.stored_config({**base["config"], **labels})
    else:
        config = loading.published_config(repository, options or {}, labels)
    if pretrained and not restoring:
        loaded = loading.with_head_by_name(partial(_with_weights, repository), HfDetector.auto_class, config)
    else:
        loaded = loading.without_weights(repository, HfDetector.auto_class, config, torch.float32)
    model = HfDetector(loaded, base)
    model.own_its_weights()
    return model.train()


def _with_weights(repository: Repository, config: Any) -> loading.Loaded:
    """Unlike a text model, a detector may have layers with a row for each class deep inside."""
    options = {"dtype": torch.float32, "ignore_mismatched_sizes": True, "output_loading_info": True}
    network, report = repository.load(HfDetector.auto_class, config=config, **options)
    resized = sorted(name for name, *_ in report["mismatched_keys"])
    for name in resized:
        if not any(layer in name for layer in _CLASS_LAYERS):
            raise UsageError(f"model.options change the size of {name}. Drop them, or set model.pretrained=false.")
    fresh = {*report["missing_keys"], *resized} & dict(network.named_parameters()).keys()
    return loading.Loaded(network, repository, sorted(fresh), resized)


def expected_input(name: str = DEFAULT_NAME, revision: str | None = None, **_others: Any) -> dict[str, Any]:
    """The normalisation that the published weights were trained with."""
    Repository(name, revision).load("AutoConfig")  # it explains a wrong name, or a missing package
    from transformers.utils import cached_file

    try:
        stated = files.read_json(Path(str(cached_file(name, "preprocessor_config.json", revision=revision))))
    except OSError:
        return {}
    if not stated.get("do_normalize", True):
        return {"mean": (0.0,) * 3, "std": (1.0,) * 3}
    return {key: stated[f"image_{key}"] for key in ("mean", "std") if stated.get(f"image_{key}")}


hf_detector.expected_input = expected_input  # type: ignore[attr-defined]


class HfDetector(Pretrained, Detector):
    """The loss is the model's own. Its terms are weighted as they would be for the global batch."""

    auto_class = "AutoModelForObjectDetection"

    def forward(self, images: Tensor, targets: Targets | None = None) -> dict[str, Any]:
        height, width = images.shape[-2:]
        sides = torch.tensor([width, height, width, height], device=images.device)
        output = self.network(pixel_values=images, labels=None if targets is None else _as_labels(targets, sides))
        result: dict[str, Any] = {} if targets is None else {"loss": self._losses(output, targets)}
        if self.training:
            return result
        centres, extents = (output.pred_boxes.float() * sides).chunk(2, dim=2)
        logits = output.logits.float()
        scores = logits.softmax(2)[..., :-1] if self._has_a_no_object_class else logits.sigmoid()
        return result | best_candidates(torch.cat([centres - extents / 2, centres + extents / 2], dim=2), scores)

    def count_targets(self, targets: Targets) -> Any:
        if not self._has_a_no_object_class:
            return boxes_and_images(targets)
        # The cross-entropy is a mean over all queries, in which those without an object weigh less.
        config = self.network.config
        queries = getattr(config, "num_queries", None) or config.num_detection_tokens
        matched = counted(targets).sum(1).clamp_max(queries)
        weights = matched + config.eos_coefficient * (queries - matched)
        return {"class_loss": weights.sum(), "box_loss": boxes_and_images(targets)}

    @property
    def _has_a_no_object_class(self) -> bool:
        return self.network.config.model_type in _WITH_A_NO_OBJECT_CLASS

    def _losses(self, output: Any, targets: Targets) -> dict[str, Tensor]:
        # transformers divides by this micro-batch's boxes, or by 1 if it has none.
        to_our_count = counted(targets).sum().clamp_min(1) / boxes_and_images(targets)
        if not self._has_a_no_object_class:
            return {"loss": output.loss * to_our_count}
        of_classes = torch.stack([term for name, term in output.loss_dict.items() if name.startswith("loss_ce")]).sum()
        return {"class_loss": of_classes, "box_loss": (output.loss - of_classes) * to_our_count}


def _as_labels(targets: Targets, sides: Tensor) -> list[dict[str, Tensor]]:
    """Each image's objects, by their centre and extent in shares of the input's sides."""
    starts, ends = (targets["boxes"] / sides).chunk(2, dim=2)
    boxes = torch.cat([(starts + ends) / 2, ends - starts], dim=2)
    rows = zip(targets["labels"], boxes, counted(targets), strict=True)
    return [{"class_labels": labels[chosen], "boxes": own[chosen]} for labels, own, chosen in rows]
