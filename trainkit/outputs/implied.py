from trainkit.data.info import DataInfo
from trainkit.outputs.base import Output, Scores
from trainkit.outputs.classes import Classes
from trainkit.outputs.masks import Masks


def implied_output(info: DataInfo) -> Output:
    """For a task that declares none, the model is taken to predict the targets of trainkit's own image data."""
    if not info.classes or not info.preprocessing:
        return Scores()
    if info.mask_values:
        return Masks.of(info, info.classes)
    return Classes(info.classes, info.multi_label)
