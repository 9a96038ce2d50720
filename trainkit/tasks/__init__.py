"""A task says what to compute on a batch. The engine decides when, and calls backward."""

from typing import TYPE_CHECKING

from trainkit.foundations.lazy import lazy_exports

if TYPE_CHECKING:
    from trainkit.tasks.classification import Classification
    from trainkit.tasks.module import ModuleTask
    from trainkit.tasks.segmentation import Segmentation
    from trainkit.tasks.supervised import Supervised
    from trainkit.tasks.text.language_model import LanguageModel
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "classification": ["Classification"],
            "module": ["ModuleTask"],
            "segmentation": ["Segmentation"],
            "supervised": ["Supervised"],
            "text.language_model": ["LanguageModel"],
        },
    )

__all__ = ["Classification", "LanguageModel", "ModuleTask", "Segmentation", "Supervised"]
