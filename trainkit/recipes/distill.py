"""Knowledge distillation (Hinton et al., 2015): a classifier learns from the labels and from a frozen teacher."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import trainkit
from trainkit import UsageError
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations import terminal
from trainkit.foundations.arguments import BelowOne, Fraction, NonNegative, Positive
from trainkit.foundations.errors import listing
from trainkit.foundations.model_calls import call_model, scores_of
from trainkit.foundations.nested import to_device
from trainkit.metrics.adapters import Metrics
from trainkit.outputs import Classes
from trainkit.tasks import Classification
from trainkit.tasks.class_weights import ClassWeights


class Distill(Classification):
    """Classification that also matches a teacher's probabilities, on the same augmented images.

    Args:
        teacher: A run folder, for its best weights, or a weights file.
        trust_teacher: Allow the teacher's config to name code outside trainkit, as --trust does.
        teacher_share: The weight of the teacher's loss. The labels' loss gets the rest.
        temperature: Both models' scores are divided by it. A higher one brings out the teacher's second guesses.
        label_smoothing: Share of each training target that is spread over all classes.
        class_weights: One weight for each class; or `balanced` (inverse frequency), or `sqrt` of that.
        mixup: Mixup's alpha; 0 turns it off. The teacher sees the mixed images.
        cutmix: CutMix's alpha; 0 turns it off.
        metrics: More metrics, beside accuracy, top-5 and macro F1.
        train_metrics: Also log accuracy, and those further metrics, on training batches.
    """

    def __init__(
        self,
        teacher: str,
        classes: Sequence[str] = (),
        class_counts: Sequence[int] | None = None,
        multi_label: bool = False,
        preprocessing: Preprocessing | None = None,
        for_training: bool = True,
        trust_teacher: bool = False,
        teacher_share: Fraction = 0.5,
        temperature: Positive = 1.0,
        label_smoothing: BelowOne = 0.0,
        class_weights: ClassWeights = None,
        mixup: NonNegative = 0.0,
        cutmix: NonNegative = 0.0,
        metrics: Metrics = (),
        train_metrics: bool = False,
    ) -> None:
        facts = classes, class_counts, multi_label, preprocessing
        super().__init__(*facts, label_smoothing, class_weights, mixup, cutmix, metrics, train_metrics)
        self.teacher_share = teacher_share
        self.temperature = temperature
        self.teacher = Teacher(teacher, trust_teacher, classes, multi_label, preprocessing) if for_training else None

    def training_loss(self, label_loss: Tensor, inputs: Any, logits: Tensor) -> dict[str, Tensor]:
        assert self.teacher is not None
        student = logits.float() / self.temperature
        teacher = self.teacher.logits(inputs).float() / self.temperature
        if self.multi_label:
            mismatch = F.binary_cross_entropy_with_logits(student, teacher.sigmoid())
        else:
            mismatch = F.kl_div(student.log_softmax(1), teacher.softmax(1), reduction="batchmean")
        # The square keeps the gradient's size the same at any temperature.
        teacher_loss = self.temperature**2 * mismatch
        return {"labels": (1 - self.teacher_share) * label_loss, "teacher": self.teacher_share * teacher_loss}

    def count_targets(self, model: Any, batch: Any) -> Any:
        """Class weights apply to the labels' loss alone. In evaluation that one is called `loss`."""
        count = super().count_targets(model, batch)
        return None if count is None else {"labels": count, "loss": count}

    def get_extra_state(self) -> Tensor:
        return self.teacher.hash if self.teacher else torch.zeros(0, dtype=torch.uint8)

    def set_extra_state(self, stored_hash: Tensor) -> None:
        if self.teacher and not torch.equal(stored_hash, self.teacher.hash):
            raise UsageError(
                f"task.teacher: {self.teacher.place} no longer holds the weights that this run has learned from. "
                "Name a copy of those, or start a new run with init_from=."
            )


class Teacher(trainkit.Frozen):
    def __init__(
        self, place: str, trust: bool, classes: Sequence[str], multi_label: bool, students: Preprocessing | None
    ) -> None:
        try:
            loaded = trainkit.load(place, device="cpu", trust=trust)
        except UsageError as error:
            raise UsageError(f"task.teacher: {error}".replace("add --trust", "set task.trust_teacher=true")) from None
        if type(loaded.output) is not Classes or loaded.output.multi_label != multi_label:
            raise UsageError(f"task.teacher: {place} is not a {'multi-label ' * multi_label}classifier.")
        if unknown := [name for name in classes if name not in loaded.classes]:
            raise UsageError(f"task.teacher: {place} does not know {listing(unknown)}. Use the data that it had.")
        if not classes:
            raise UsageError("task=distill needs data with classes.")
        super().__init__(loaded.model)
        self.place = place
        self.columns = torch.tensor([loaded.classes.index(name) for name in classes])
        self.students = students
        self.own: Preprocessing | None = getattr(loaded.input, "preprocessing", None)
        self._check_inputs()

        digest = hashlib.sha256(repr(self.columns.tolist()).encode())
        for tensor in self.model.state_dict().values():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
        self.hash = torch.tensor(list(digest.digest()), dtype=torch.uint8)

    @torch.no_grad()
    def logits(self, inputs: Any) -> Tensor:
        if self.own and self.students:
            inputs = self.own.converted(inputs, self.students)
        scores: Tensor = scores_of(call_model(self.model, inputs))
        return scores[:, to_device(self.columns, scores.device)]

    def _check_inputs(self) -> None:
        own, students = self.own, self.students
        if (own is None) != (students is None):
            raise UsageError("task.teacher: one of the two models reads images, and the other ready tensors.")
        if own is None or students is None or own.size is None or students.size is None:
            return
        if own.channels != students.channels and {own.channels, students.channels} != {1, 3}:
            raise UsageError(f"task.teacher takes {own.channels} channels. Set data.channels={own.channels}.")
        if 2 * min(students.size) < min(own.size):
            terminal.warn(
                f"The teacher takes {min(own.size)} pixels a side, and gets the student's {min(students.size)} "
                "enlarged, so its guesses will be poor. Raise data.image_size."
            )
