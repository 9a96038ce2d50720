"""A task says what to compute on a batch. The engine decides when, and calls backward."""

from typing import TYPE_CHECKING

from trainkit.foundations.lazy import lazy_exports

if TYPE_CHECKING:
    from trainkit.tasks.classification import Classification
    from trainkit.tasks.module import ModuleTask
    from trainkit.tasks.segmentation import Segmentation
    from trainkit.tasks.supervised import Supervised
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "classification": ["Classification"],
            "module": ["ModuleTask"],
            "segmentation": ["Segmentation"],
            "supervised": ["Supervised"],
        },
    )

__all__ = ["Classification", "ModuleTask", "Segmentation", "Supervised"]
