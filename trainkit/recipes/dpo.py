"""Direct preference optimisation (Rafailov et al., 2023), and IPO (Azar et al., 2023).

An answer's reward is beta times the log of how much more probable it is than under the reference, which is the model
that the run began with. The loss widens the margin between the rewards of the chosen and the rejected answer.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit import Metric, UsageError
from trainkit.metrics import MeanOf
from trainkit.tasks import LanguageModel

_RELATIVE_ROUNDING = 2e-6  # of a log-probability in fp32


class DPO(LanguageModel):
    """Direct preference optimisation: makes chosen answers more probable than rejected ones, relative to the model that
    the run began with.

    On the same tokens, the losses are those of TRL's sigmoid, ipo, sigmoid_norm and sft. The model's dropout is off.

    Args:
        beta: The scale of the rewards. A higher one keeps the model closer to the reference.
        loss: `sigmoid` is DPO's. `ipo` aims at a fixed margin, and so does not overfit on pairs that are clear.
        normalise_length: Divide each reward by the number of its answer's tokens. By default, only IPO does.
        sft_weight: The weight of an added language-modelling loss on the chosen answers.
        pack: Put several chats in each row where that saves padding.
        samples: How many answers to show at each evaluation.
        max_tokens: The most tokens to generate in evaluation, and by default in `predict`.
        temperature: The sampling temperature in evaluation, and by default in `predict`. 0 is greedy decoding.
        metrics: Scores of generated answers, as in `sft`. The chosen answers are their references.
        max_answers: Generate answers to at most this many distinct prompts for those scores. Null answers all.
    """

    columns = ("text", "preference")
    monitor = "val/preference_accuracy"

    def __init__(
        self,
        tokenization: Any,
        beta: float = 0.1,
        loss: Literal["sigmoid", "ipo"] = "sigmoid",
        normalise_length: bool | None = None,
        sft_weight: float = 0.0,
        pack: bool = True,
        samples: int = 3,
        max_tokens: int = 128,
        temperature: float = 0.0,
        metrics: Sequence[Any] | Mapping[str, Any] = ("answer_length",),
        max_answers: int | None = 32,
    ) -> None:
        for name, value in ("beta", beta), ("max_tokens", max_tokens), ("max_answers", max_answers):
            if value is not None and not value > 0:
                raise UsageError(f"task.{name} must be above 0, not {value}.")
        for name, value in ("sft_weight", sft_weight), ("samples", samples), ("temperature", temperature):
            if not value >= 0:
                raise UsageError(f"task.{name} must be 0 or more, not {value}.")
        super().__init__(tokenization, pack, samples, max_tokens, temperature, metrics, max_answers)
        self.beta, self.loss, self.sft_weight = beta, loss, sft_weight
        self.normalise_length = loss == "ipo" if normalise_length is None else normalise_length

    def attach_to(self, trainer: Any, model: Any) -> None:
        """The model's own dropout would put noise between it and the reference. The adapters' is the user's choice."""
        super().attach_to(trainer, model)
        for name, module in model.named_modules():
            if isinstance(module, nn.Dropout) and "lora_dropout" not in name:
                module.p = 0.0

    def precompute_rows(self, model: Any, batch: Any) -> Tensor:
        """N×2. A batch has two rows for each pair: the chosen chat, and then the rejected one."""
        return self.log_probabilities(model, batch).view(-1, 2)

    def train_step(self, model: Any, batch: Any) -> dict[str, Any]:
        losses, by_pair = self._compared(model, batch)
        return {"loss": losses, **{name: values.detach().mean() for name, values in by_pair.items()}}

    def eval_step(self, model: Any, batch: Any) -> dict[str, Any]:
        losses, by_pair = self._compared(model, batch)
        answers = (self.generated.as_text(row[row >= 0].tolist()) for row in batch["target"].cpu())
        chosen, rejected = torch.tensor([float(len(answer)) for answer in answers]).view(-1, 2).T
        lengths = {"chosen_length": chosen, "rejected_length": rejected, "chosen_is_longer": chosen > rejected}
        return {"loss": losses, **by_pair, **lengths}

    def count_targets(self, model: Any, batch: Any) -> Any:
        """The SFT term is a mean over tokens, and the other loss one over pairs."""
        return {"sft": int(batch["meta"]["loss_mask"][::2].sum())} if self.sft_weight else None

    def metrics(self) -> list[Metric]:
        longer_wins = "chosen_is_longer", "the rule that the longer answer wins"
        accuracy = MeanOf("preference_accuracy", is_share=True, baseline=longer_wins)
        others = "reward_margin", "chosen_reward", "chosen_length", "rejected_length"
        return [accuracy, *map(MeanOf, others), *self.answer_metrics()]

    def _compared(self, model: Any, batch: Any) -> tuple[Any, dict[str, Tensor]]:
        """The loss, and what is logged of each pair."""
        policy = self.precompute_rows(model, batch)
        reference = batch.get("precomputed", policy.detach())  # in a dry run, the model still is the reference
        tokens = (batch["target"] >= 0).sum(1).view(-1, 2)
        lengths = tokens if self.normalise_length else 1
        chosen, rejected = ((policy - reference) / lengths).T
        gap = chosen - rejected
        # While the model still is the reference, every pair is a tie, which rounding must not decide.
        rounding = _RELATIVE_ROUNDING * (reference / lengths).abs().sum(1)
        by_pair = (gap - 1 / (2 * self.beta)).square() if self.loss == "ipo" else -F.logsigmoid(self.beta * gap)
        losses: Any = by_pair.mean()
        if self.sft_weight:
            losses = {"preference": losses, "sft": -self.sft_weight * policy[:, 0].sum() / tokens[:, 0].sum()}
        return losses, {
            "preference_accuracy": (gap > rounding).float(),
            "reward_margin": self.beta * gap,
            "chosen_reward": self.beta * chosen,
        }
